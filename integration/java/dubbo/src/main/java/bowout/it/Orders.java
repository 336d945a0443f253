package bowout.it;

/** The service under test. */
public interface Orders {
  /** Works for that many milliseconds, and returns the provider's host:port. */
  String call(String id, int ms);
}
