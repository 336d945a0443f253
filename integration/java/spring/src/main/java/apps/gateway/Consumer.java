package apps.gateway;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.gateway.config.HttpClientCustomizer;
import org.springframework.cloud.gateway.route.RouteLocator;
import org.springframework.cloud.gateway.route.builder.RouteLocatorBuilder;
import org.springframework.context.annotation.Bean;
import org.springframework.http.client.reactive.ReactorClientHttpConnector;
import org.springframework.web.reactive.function.client.WebClient;
import org.springframework.web.reactive.function.server.RouterFunction;
import org.springframework.web.reactive.function.server.RouterFunctions;
import org.springframework.web.reactive.function.server.ServerResponse;
import reactor.netty.http.client.HttpClient;

/** A front door that sends half of its calls through WebClient and half through Gateway. */
@EnableAutoConfiguration
public class Consumer {
  @Value("${target}")
  private String target;

  public static void main(String[] args) {
    SpringApplication.run(Consumer.class, args);
  }

  /** Otherwise Reactor Netty silently repeats a request on a connection that was reset. */
  @Bean
  static HttpClientCustomizer noRetry() {
    return client -> client.disableRetry(true);
  }

  @Bean
  @LoadBalanced
  static WebClient.Builder balanced(HttpClientCustomizer noRetry) {
    return WebClient.builder()
        .clientConnector(new ReactorClientHttpConnector(noRetry.customize(HttpClient.create())));
  }

  /** What these routes leave falls through to the gateway's. */
  @Bean
  RouterFunction<ServerResponse> own(WebClient.Builder builder) {
    WebClient client = builder.baseUrl("http://" + target).build();
    return RouterFunctions.route()
        .GET("/ready", request -> ServerResponse.ok().build())
        .POST(
            "/call",
            request -> request.queryParam("id").orElseThrow().hashCode() % 2 == 0,
            request ->
                client
                    .post()
                    .uri(uri -> uri.path("/call").queryParams(request.queryParams()).build())
                    .retrieve()
                    .bodyToMono(String.class)
                    .flatMap(ServerResponse.ok()::bodyValue))
        .build();
  }

  @Bean
  RouteLocator gateway(RouteLocatorBuilder builder) {
    return builder.routes().route(route -> route.path("/call").uri("lb://" + target)).build();
  }
}
