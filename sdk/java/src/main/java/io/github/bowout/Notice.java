package io.github.bowout;

import java.io.IOException;
import java.util.Locale;

/**
 * An offline or online event. Times are in nanoseconds.
 *
 * @param warmingSince when a returning address's warm-up began, by {@link System#nanoTime}
 */
record Notice(
    boolean offline, String id, String service, String address, long linger, long warmup, long warmingSince) {

  static Notice of(boolean offline, Fields data) throws IOException {
    return new Notice(
        offline,
        data.text("id"),
        data.text("service"),
        spell(data.text("address")),
        data.nanos("linger_ms"),
        data.nanos("warmup_ms"),
        System.nanoTime() - data.nanos("warmed_ms"));
  }

  /** Returns host:port in one spelling: frameworks differ on case and on IPv6 brackets. */
  static String spell(String address) {
    return address.toLowerCase(Locale.ROOT).replace("[", "").replace("]", "");
  }

  /** Returns the part of its full share that a returning address should get, up to 1. */
  double share(long now) {
    return warmup == 0 ? 1 : Math.min(1, Math.max(0.01, (double) (now - warmingSince) / warmup));
  }
}
