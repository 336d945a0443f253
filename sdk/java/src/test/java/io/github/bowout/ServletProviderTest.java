package io.github.bowout;

import static io.github.bowout.ScriptedAgent.await;
import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

class ServletProviderTest {
  private static final CompletableFuture<String> REPLY = new CompletableFuture<>();

  private final HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private String port;

  @EnableAutoConfiguration
  @RestController
  static class App {
    @GetMapping("/blocking")
    String blocking() {
      return REPLY.join();
    }

    @GetMapping("/async")
    CompletableFuture<String> async() {
      return REPLY;
    }

    @GetMapping("/upgrade")
    void upgrade(HttpServletResponse response) {
      response.setStatus(HttpServletResponse.SC_SWITCHING_PROTOCOLS);
    }
  }

  private CompletableFuture<HttpResponse<String>> get(String path) {
    HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path)).build();
    return client.sendAsync(request, HttpResponse.BodyHandlers.ofString());
  }

  @Test
  void countsRequestsAndNamesThePortOnlyWhileItCountsThemAll(@TempDir Path dir) throws IOException {
    try (var agent = new ScriptedAgent(dir.resolve("s"), "");
        var app = SpringConsumerTest.run(App.class, dir.resolve("s"), "spring.cloud.gateway.server.webflux.enabled=false")) {
      port = app.getEnvironment().getProperty("local.server.port");
      var replies = CompletableFuture.allOf(get("/blocking"), get("/async"));
      await("both are counted", () -> agent.count().startsWith("{\"requests\":2,"));
      agent.expectSilence();
      agent.state(true);
      assertEquals("{\"requests\":2,\"ports\":[" + port + "]}", agent.count());
      REPLY.complete("done");
      replies.join();
      assertEquals("close", get("/blocking").join().headers().firstValue("Connection").orElse(""));
      await("none is counted", () -> agent.count().startsWith("{\"requests\":0,"));

      get("/upgrade");
      await("the port is disowned", () -> agent.count().equals("{\"requests\":0,\"ports\":[]}"));
    }
  }
}
