package bowout.eureka;

import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.web.servlet.FilterRegistrationBean;
import org.springframework.cloud.netflix.eureka.server.EnableEurekaServer;
import org.springframework.context.annotation.Bean;
import org.springframework.core.Ordered;
import org.springframework.http.HttpHeaders;

/** A single Eureka server. */
@SpringBootApplication(proxyBeanMethods = false)
@EnableEurekaServer
public class Server {
  public static void main(String[] args) {
    SpringApplication.run(Server.class, args);
  }

  /** Eureka has no access control of its own, so this stands where Spring Security or a proxy would. */
  @Bean
  @ConditionalOnProperty("password")
  FilterRegistrationBean<Filter> basicAuth(@Value("${password}") String password) {
    String expected = "Basic " + HttpHeaders.encodeBasicAuth("admin", password, null);
    FilterRegistrationBean<Filter> bean = new FilterRegistrationBean<>((request, response, chain) -> {
      if (expected.equals(((HttpServletRequest) request).getHeader(HttpHeaders.AUTHORIZATION))) {
        chain.doFilter(request, response);
      } else {
        ((HttpServletResponse) response).setStatus(HttpServletResponse.SC_UNAUTHORIZED);
      }
    });
    bean.setOrder(Ordered.HIGHEST_PRECEDENCE);
    return bean;
  }
}
