package io.github.bowout;

import java.io.IOException;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/** An application's one stream of notices, for all the services that it has begun to call. */
public final class Subscriber implements AutoCloseable {
  /** How long a service's first call waits for an agent that is there but does not answer. */
  private static final long SYNC_MS = 2000;

  private record Following(Roster roster, CompletableFuture<Void> ready) {}

  private final Agent agent;
  private final Feed feed;
  private final String path;
  private final Map<String, Roster> rosters = new HashMap<>();
  private final Map<String, Following> services = new HashMap<>();
  private Set<String> asked = Set.of();
  private final List<Notice> early = new ArrayList<>();
  private boolean synced;
  private boolean absent;
  private String id;

  /**
   * Makes a subscriber, which connects once it has a service to follow.
   *
   * @param name what results call this application
   */
  public Subscriber(Agent agent, String name) {
    this.agent = agent;
    feed = new Feed(agent, new Listener());
    path = "/v1/notices?name=" + Agent.escape(name) + "&instance=" + UUID.randomUUID();
  }

  /** Returns the roster of that name, making it if need be. */
  public synchronized Roster roster(String name) {
    return rosters.computeIfAbsent(name, unused -> new Roster(agent));
  }

  /**
   * Sends the named services' notices to a roster. A service belongs to the first roster that follows it.
   *
   * @return what to wait for before the first choice. It completes when the current notices have
   *     arrived, when there turns out to be no agent, or after two seconds, and never fails
   */
  public synchronized CompletableFuture<Void> follow(Roster roster, Collection<String> names) {
    List<CompletableFuture<Void>> waits = new ArrayList<>();
    for (String name : names) {
      waits.add(services.computeIfAbsent(name, unused -> new Following(roster, newWait())).ready);
    }
    feed.start();
    widen();
    return CompletableFuture.allOf(waits.toArray(CompletableFuture<?>[]::new));
  }

  private CompletableFuture<Void> newWait() {
    return absent
        ? CompletableFuture.completedFuture(null)
        : new CompletableFuture<Void>().completeOnTimeout(null, SYNC_MS, TimeUnit.MILLISECONDS);
  }

  /**
   * Replaces the stream if it lacks a service. The agent counts the subscriber throughout, and the
   * rosters keep their blocks. A stream that is not yet synced is left alone: its request could
   * reach the agent after its successor's, and take that one's place.
   */
  private void widen() {
    if (synced && asked.size() < services.size()) {
      synced = false;
      feed.reopen();
    }
  }

  /** Stops, and says goodbye unless a call is still in flight. */
  @Override
  public void close() {
    String leaving;
    synchronized (this) {
      feed.close();
      rosters.values().forEach(Roster::lost);
      leaving = rosters.values().stream().allMatch(Roster::idle) ? id : null;
      id = null;
    }
    try {
      if (leaving != null) {
        agent.send("DELETE", "/v1/subscribers/" + Agent.escape(leaving), "");
      }
    } catch (IOException e) {
      Feed.LOG.log(Level.INFO, "no goodbye to the bowout agent at " + agent + ": " + e);
    }
  }

  private final class Listener implements Feed.Listener {
    @Override
    public String opening() {
      synchronized (Subscriber.this) {
        synced = false;
        early.clear();
        asked = Set.copyOf(services.keySet());
        return asked.stream().map(s -> "&service=" + Agent.escape(s)).collect(Collectors.joining("", path, ""));
      }
    }

    @Override
    public void event(String name, Fields data) throws IOException {
      switch (name) {
        case "offline", "online" -> notice(Notice.of(name.equals("offline"), data));
        case "synced" -> sync().forEach(following -> following.ready.complete(null));
        default -> Feed.LOG.log(Level.DEBUG, "skipping an unknown event");
      }
    }

    private void notice(Notice notice) {
      synchronized (Subscriber.this) {
        if (!asked.contains(notice.service())) {
          return;
        }
        if (synced) {
          services.get(notice.service()).roster.apply(notice);
        } else {
          early.add(notice);
        }
      }
    }

    private List<Following> sync() {
      synchronized (Subscriber.this) {
        for (Roster roster : rosters.values()) {
          roster.replace(early.stream().filter(n -> services.get(n.service()).roster == roster).toList());
        }
        id = feed.header("Bowout-Subscriber");
        synced = true;
        absent = false;
        widen();
        return asked.stream().map(services::get).toList();
      }
    }

    @Override
    public void lost() {
      List<Following> waiting;
      synchronized (Subscriber.this) {
        synced = false;
        absent = true;
        rosters.values().forEach(Roster::lost);
        waiting = List.copyOf(services.values());
      }
      waiting.forEach(following -> following.ready.complete(null));
    }
  }
}
