package apps.ribbon;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cloud.client.loadbalancer.LoadBalancerClient;
import org.springframework.cloud.client.loadbalancer.LoadBalancerInterceptor;
import org.springframework.cloud.netflix.ribbon.RibbonLoadBalancerClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestTemplate;

/** A front door that calls through RestTemplate and Ribbon. */
@EnableAutoConfiguration
@RestController
public class Consumer {
  private final RestTemplate rest = new RestTemplate();
  private final String url;

  /** Does what LoadBalanced does, but fails to start if the balancer is any other than Ribbon. */
  Consumer(LoadBalancerClient ribbon, @Value("${target}") String target) {
    rest.getInterceptors().add(new LoadBalancerInterceptor((RibbonLoadBalancerClient) ribbon));
    url = "http://" + target + "/call?id={id}&ms={ms}";
  }

  public static void main(String[] args) {
    // Otherwise HttpURLConnection silently repeats a POST that got no answer.
    System.setProperty("sun.net.http.retryPost", "false");
    SpringApplication.run(Consumer.class, args);
  }

  @PostMapping("/call")
  public String call(@RequestParam String id, @RequestParam long ms) {
    return rest.postForObject(url, null, String.class, id, ms);
  }

  @GetMapping("/ready")
  public void ready() {}
}
