package io.github.bowout;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** Tells the agent how many requests a provider has in flight, and on which ports that is all. */
public final class Reporter implements AutoCloseable {
  /** A server writes the last of a response after its filters return, so "none" waits this long. */
  private static final long FLUSH = TimeUnit.MILLISECONDS.toNanos(15);

  private final Agent agent;
  private final String name;
  private final Feed feed;
  /** Whether every request on a port is counted. */
  private final Map<Integer, Boolean> ports = new ConcurrentHashMap<>();
  private final AtomicInteger running = new AtomicInteger();
  private volatile long lastEnd = System.nanoTime() - FLUSH;
  private volatile boolean readOnly;

  /** Makes a reporter, which connects once it covers a port. Over TCP it never does. */
  public Reporter(Agent agent, String name) {
    this.agent = agent;
    this.name = name;
    feed = new Feed(agent, new Listener());
  }

  /** Declares that every request on the port is counted, unless it has been disowned. */
  public void cover(int port) {
    ports.putIfAbsent(port, true);
    if (agent.local()) {
      feed.start();
    }
  }

  /** Declares, for good, that some work on the port is not counted. */
  public void disown(int port) {
    ports.put(port, false);
  }

  /** Counts a request. */
  public void enter() {
    running.incrementAndGet();
  }

  /** Ends a request. It must be called once for each {@link #enter}. */
  public void leave() {
    lastEnd = System.nanoTime();
    running.decrementAndGet();
  }

  /** Reports whether the provider is out of service, so that connections should move on. */
  public boolean readOnly() {
    return readOnly;
  }

  @Override
  public void close() {
    feed.close();
  }

  private String count() {
    int requests = running.get();
    long flushing = lastEnd + FLUSH - System.nanoTime();
    if (requests == 0 && flushing > 0) {
      Feed.rest(TimeUnit.NANOSECONDS.toMillis(flushing));
    }
    List<Integer> covered = ports.keySet().stream().filter(ports::get).sorted().toList();
    return "{\"requests\":" + requests + ",\"ports\":" + covered + "}";
  }

  private final class Listener implements Feed.Listener {
    @Override
    public String opening() {
      return "/v1/reports?name=" + Agent.escape(name);
    }

    @Override
    public void event(String event, Fields data) throws IOException {
      if (event.equals("state")) {
        readOnly = data.text("read_only").equals("true");
      } else if (event.equals("count")) {
        agent.send("POST", "/v1/reports/" + Agent.escape(data.text("id")), count());
      }
    }

    @Override
    public void lost() {
      readOnly = false;
    }
  }
}
