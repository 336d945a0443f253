package io.github.bowout.spring;

import feign.Capability;
import feign.Client;
import feign.Response;
import io.github.bowout.Scope;
import java.io.IOException;

/** Puts a scope round each Feign request. It is public because Feign calls it by reflection. */
public final class FeignScope implements Capability {
  FeignScope() {}

  @Override
  public Client enrich(Client client) {
    return (request, options) -> BlockingScope.run(() -> client.execute(request, options), FeignScope::follow);
  }

  private static Response follow(Response response, Scope scope) {
    Response.Body body = response.body();
    if (body == null || body.isRepeatable()) {
      scope.end();
      return response;
    }
    try {
      return response.toBuilder().body(BlockingScope.body(body.asInputStream(), scope), body.length()).build();
    } catch (IOException unreadable) {
      // The caller meets the same failure, where Feign can report it.
      scope.end();
      return response;
    }
  }
}
