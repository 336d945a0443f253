package io.github.bowout.spring;

import io.github.bowout.Scope;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.function.BiFunction;

/** The scope of a request whose client chooses on the calling thread. */
final class BlockingScope {
  private static final ThreadLocal<Scope> CURRENT = new ThreadLocal<>();

  /** Sends a request, and returns when the response's headers have come. */
  interface Exchange<R, E extends Throwable> {
    R run() throws E;
  }

  private BlockingScope() {}

  static Scope current() {
    return CURRENT.get();
  }

  /** Runs an exchange in a new scope. {@code follow} returns a response that ends the scope. */
  static <R, E extends Throwable> R run(Exchange<R, E> exchange, BiFunction<R, Scope, R> follow) throws E {
    Scope outer = CURRENT.get();
    Scope scope = new Scope();
    CURRENT.set(scope);
    R response = null;
    try {
      response = follow.apply(exchange.run(), scope);
      return response;
    } finally {
      CURRENT.set(outer);
      if (response == null) {
        scope.end();
      }
    }
  }

  /** Returns a body that ends the scope when closed: some callers close only that. */
  static InputStream body(InputStream body, Scope scope) {
    return new FilterInputStream(body) {
      @Override
      public void close() throws IOException {
        try {
          super.close();
        } finally {
          scope.end();
        }
      }
    };
  }
}
