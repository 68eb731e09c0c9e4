package heyday.flink;

import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.zip.CRC32;

/** The pieces that heyday's formats are made of. A number is an unsigned LEB128. */
final class Bytes extends ByteArrayOutputStream {
  /** Starts with three letters and the version. */
  static Bytes of(String magic) {
    Bytes bytes = new Bytes();
    bytes.writeBytes(magic.getBytes(StandardCharsets.US_ASCII));
    return bytes.number(1);
  }

  Bytes number(long number) {
    long rest = number;
    for (; rest >>> 7 != 0; rest >>>= 7) {
      write((int) rest | 0x80);
    }
    write((int) rest);
    return this;
  }

  Bytes signed(long number) {
    return number(number << 1 ^ number >> 63);
  }

  Bytes sized(byte[] bytes) {
    number(bytes.length).writeBytes(bytes);
    return this;
  }

  Bytes text(String text) {
    return sized(text.getBytes(StandardCharsets.UTF_8));
  }

  byte[] withChecksum() {
    CRC32 crc = new CRC32();
    crc.update(buf, 0, count);
    for (int shift = 0; shift < 32; shift += 8) {
      write((int) (crc.getValue() >> shift));
    }
    return toByteArray();
  }
}
