package heyday.flink;

/** One item of an event or a post, before the cap. The user is empty if it is not known. */
public record Event(String user, Sum sum) {}
