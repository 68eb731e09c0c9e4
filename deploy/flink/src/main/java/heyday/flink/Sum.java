package heyday.flink;

import java.util.List;

/**
 * The weight of one item within five seconds and some scopes.
 *
 * @param time that of its newest event, in microseconds like all times
 * @param sent when its first event was sent
 * @param scopes those that its events name, each as {@code field=value}
 */
public record Sum(
    String item, long time, long sent, String[] scopes, long weight, Sample[] samples) {
  static final long MAX_WEIGHT = 1L << 53;
  static final Sample[] NO_SAMPLES = {};
  private static final long BUCKET_MICROS = 5_000_000;

  /** One post with a term. Its texts are empty where it has none. */
  public record Sample(long time, String user, String id, String spelling, boolean counted) {}

  record Cell(long bucket, List<String> scopes) {}

  Cell cell() {
    return new Cell(Math.floorDiv(time, BUCKET_MICROS), List.of(scopes));
  }
}
