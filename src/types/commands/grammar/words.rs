//! Splits text into words as a shell would, but expands nothing.
//!
//! The shell-lexing crates treat `#` as a comment and `|` as a letter. A user who types `fix #12`
//! or `a | b` would get a silently wrong result from them.

pub fn split_words(text: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut characters = text.chars().peekable();
    let mut quote = None;
    while let Some(character) = characters.next() {
        let literal = match (quote, character) {
            (None, '\'' | '"') => {
                quote = Some(character);
                word.get_or_insert_default();
                continue;
            }
            (Some(open), _) if open == character => {
                quote = None;
                continue;
            }
            (None, '\\') => characters.next().unwrap_or('\\'),
            (Some('"'), '\\') => characters.next_if(|next| "\"\\$`".contains(*next)).unwrap_or('\\'),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')') => {
                return Err(format!("{character} is a shell operator; put it in quotes to pass it as text"));
            }
            (None, _) if character.is_whitespace() => {
                words.extend(word.take());
                continue;
            }
            _ => character,
        };
        word.get_or_insert_default().push(literal);
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(format!("a {open} is not closed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_quotes_and_backslashes_and_expands_nothing() {
        let words = split_words(r#"fix #12 '' a\ b "c\"\d" $HOME"#).unwrap();
        assert_eq!(words, ["fix", "#12", "", "a b", r#"c"\d"#, "$HOME"]);
    }

    #[test]
    fn rejects_operators_and_unclosed_quotes() {
        assert!(split_words("a | b").unwrap_err().contains("shell operator"));
        assert!(split_words("'a").unwrap_err().contains("not closed"));
    }

    #[test]
    fn single_quoted_words_round_trip() {
        let alphabet = ['a', 'é', ' ', '\n', '\'', '"', '\\', '|', '$'];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let words: Vec<String> = (0..3)
                .map(|_| (0..rng.usize(..6)).map(|_| rng.choice(alphabet).unwrap()).collect())
                .collect();
            let quoted: Vec<_> =
                words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
            assert_eq!(split_words(&quoted.join(" ")), Ok(words));
        }
    }
}
