package apps.servlet;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.cloud.openfeign.EnableFeignClients;
import org.springframework.cloud.openfeign.FeignClient;
import org.springframework.context.annotation.Bean;
import org.springframework.http.client.SimpleClientHttpRequestFactory;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestClient;

/** A front door that sends half of its calls through RestClient and half through Feign. */
@EnableAutoConfiguration
@EnableFeignClients(clients = Consumer.Target.class)
@RestController
public class Consumer {
  private final Target feign;
  private final RestClient rest;

  Consumer(Target feign, RestClient.Builder rest, @Value("${target}") String target) {
    this.feign = feign;
    this.rest = rest.baseUrl("http://" + target).build();
  }

  public static void main(String[] args) {
    // Otherwise HttpURLConnection silently repeats a POST that got no answer.
    System.setProperty("sun.net.http.retryPost", "false");
    SpringApplication.run(Consumer.class, args);
  }

  @Bean
  @LoadBalanced
  static RestClient.Builder balanced() {
    return RestClient.builder().requestFactory(new SimpleClientHttpRequestFactory());
  }

  @PostMapping("/call")
  String call(@RequestParam String id, @RequestParam long ms) {
    if (id.hashCode() % 2 == 0) {
      return feign.call(id, ms, id);
    }
    return rest.post().uri("/call?id={id}&ms={ms}", id, ms).retrieve().body(String.class);
  }

  @GetMapping("/ready")
  void ready() {}

  @FeignClient("${target}")
  interface Target {
    /**
     * HttpURLConnection checks that a pooled connection is still open only for a POST with a body.
     * For any other it relies on the retry that is turned off here.
     */
    @PostMapping("/call")
    String call(@RequestParam String id, @RequestParam long ms, @RequestBody String body);
  }
}
