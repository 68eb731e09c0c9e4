package heyday.flink;

import com.ibm.icu.lang.UCharacter;
import com.ibm.icu.text.Normalizer2;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/** The one form that all spellings of a term share. It must be what heyday itself makes. */
final class Fold {
  private static final Pattern SPACE = Pattern.compile("\\p{IsWhite_Space}+");
  private static final Pattern OUTER_SPACE =
      Pattern.compile("^\\p{IsWhite_Space}+|(?<!\\p{IsWhite_Space})\\p{IsWhite_Space}++\\z");
  private static final Pattern INVISIBLE = Pattern.compile("[ \\x{ad}\\x{fe0e}\\x{fe0f}]");
  private static final Set<String> TITLES = Set.of("dr.", "mr.", "mrs.", "mt.", "prof.", "st.");
  private static final Normalizer2 NFKC = Normalizer2.getNFKCInstance();

  private Fold() {}

  static String trim(String text) {
    return OUTER_SPACE.matcher(text).replaceAll("");
  }

  /** The sign is {@code #} for a hashtag, and otherwise empty. */
  static String term(String sign, String text) {
    StringBuilder words = new StringBuilder();
    for (String word : SPACE.split(text)) {
      String folded = UCharacter.foldCase(NFKC.normalize(word), true);
      words.append(words.isEmpty() ? "" : " ");
      words.append(NFKC.normalize(INVISIBLE.matcher(folded).replaceAll("")).replace('’', '\''));
    }
    String term = sign + words;
    if (term.startsWith("#")) {
      return term;
    }
    if (term.contains("-") || term.contains(".")) {
      term = withoutHyphens(term);
    }
    while (term.length() > 2 && term.endsWith("'s") && !term.endsWith(" 's")) {
      term = term.substring(0, term.length() - 2);
    }
    return term;
  }

  private static String withoutHyphens(String term) {
    List<String> words = new ArrayList<>(List.of(term.split("[ -]")));
    words.removeIf(String::isEmpty);
    for (int at = 0; at < words.size() - 1; at++) {
      if (TITLES.contains(words.get(at))) {
        words.set(at, words.get(at).replace(".", ""));
      }
    }
    return words.isEmpty() ? term : String.join(" ", words);
  }
}
