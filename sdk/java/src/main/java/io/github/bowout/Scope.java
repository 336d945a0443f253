package io.github.bowout;

import java.lang.ref.Cleaner;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * One request of the application, from before its balancer's first choice to the end of its
 * response. Each attempt is a call, and all end together.
 */
public final class Scope {
  private static final Cleaner CLEANER = Cleaner.create();

  private final List<Roster.Call> calls = new CopyOnWriteArrayList<>();
  private final Cleaner.Cleanable cleanable;
  private Roster.Call latest;
  private boolean ended;

  /** Opens a scope. It ends by itself if the application drops a response without closing it. */
  public Scope() {
    List<Roster.Call> held = calls;
    cleanable = CLEANER.register(this, () -> held.forEach(Roster.Call::end));
  }

  /** Begins an attempt, or returns null if the scope is over. */
  public synchronized Roster.Call begin(Roster roster) {
    if (ended) {
      return null;
    }
    latest = roster.begin();
    calls.add(latest);
    return latest;
  }

  /** Returns the attempt that has begun and not been taken before, or null. */
  public synchronized Roster.Call take() {
    Roster.Call call = latest;
    latest = null;
    return call;
  }

  /** Ends every attempt. It may be repeated. */
  public synchronized void end() {
    ended = true;
    cleanable.clean();
  }

  /** Ends a scope whose traffic goes on out of sight, as a WebSocket's does. */
  public synchronized void endUnseen() {
    calls.forEach(Roster.Call::endUnseen);
    end();
  }
}
