package apps.servlet;

import jakarta.servlet.http.HttpServletRequest;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** A provider on Tomcat that keeps to the request ledger's rules. */
@EnableAutoConfiguration
@RestController
public class Provider {
  public static void main(String[] args) {
    SpringApplication.run(Provider.class, args);
  }

  @PostMapping("/call")
  String call(@RequestParam String id, @RequestParam long ms, HttpServletRequest request)
      throws InterruptedException {
    System.out.println("ran " + id);
    Thread.sleep(ms);
    return request.getLocalAddr() + ":" + request.getLocalPort();
  }

  /** Consul checks Actuator's path by default. Actuator itself would only slow every start. */
  @GetMapping({"/ready", "/actuator/health"})
  String health() {
    return "UP";
  }
}
