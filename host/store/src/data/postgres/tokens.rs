//! Cuts SQL into tokens, by the rules of chapter 4.1 of PostgreSQL's manual, as far as is needed to tell code from text.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token<'a> {
    pub text: &'a str,
    /// White space or a comment came before it.
    pub is_spaced: bool,
}

impl Token<'_> {
    /// `words` are apart by spaces.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.text.eq_ignore_ascii_case(word))
    }
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn length_of(text: &str, is_in: impl Fn(char) -> bool) -> usize {
    text.find(|letter| !is_in(letter)).unwrap_or(text.len())
}

/// One that is never closed runs to the end, where the server refuses it.
fn quoted(text: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        let is_quote = *byte == text[0];
        if is_quote && text.get(at + 1) != Some(byte) {
            return at + 1;
        }
        at += 1 + usize::from(is_quote || (has_escapes && *byte == b'\\'));
    }
    text.len()
}

fn comment(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        (at, depth) = match text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

/// Without white space and comments.
pub fn tokens(mut text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut is_spaced) = (Vec::new(), false);
    while let Some(first) = text.chars().next() {
        let (length, is_blank) = match text.as_bytes() {
            [b'-', b'-', ..] => (length_of(text, |letter| !matches!(letter, '\n' | '\r')), true),
            bytes @ [b'/', b'*', ..] => (comment(bytes), true),
            _ if first.is_ascii_whitespace() || first == '\u{feff}' => (first.len_utf8(), true),
            bytes @ [b'\'' | b'"', ..] => (quoted(bytes, false), false),
            bytes @ [b'e' | b'E', b'\'', ..] => (1 + quoted(&bytes[1..], true), false),
            [b'?' | b'$', b'0'..=b'9', ..] => {
                (1 + length_of(&text[1..], |letter| letter.is_ascii_digit()), false)
            }
            [b'$', ..] => {
                match text.get(..2 + length_of(&text[1..], is_word)).filter(|tag| tag.ends_with('$')) {
                    Some(tag) => {
                        (text[tag.len()..].find(tag).map_or(text.len(), |end| end + 2 * tag.len()), false)
                    }
                    None => (1, false),
                }
            }
            _ if is_word(first) => (length_of(text, |letter| is_word(letter) || letter == '$'), false),
            _ => (1, false),
        };
        let (token, rest) = text.split_at(length);
        tokens.extend((!is_blank).then_some(Token { text: token, is_spaced }));
        (text, is_spaced) = (rest, is_blank);
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_tokens_are_found_again_and_no_text_panics() {
        let whole = [
            "a",
            "é$1",
            "';--'",
            "'it''s'",
            "E'\\';'",
            "\"a\"\";\"",
            "$$;$$",
            "$t$ $$ $t$",
            "?",
            "?12",
            "$3",
            ";",
            "(",
        ];
        let (blanks, mut rng) = ([" ", "\r\n", " --;'\n", " /* /* ; */ ' */"], fastrand::Rng::with_seed(5));
        for _ in 0..5000 {
            let sent = Vec::from_iter((0..6).filter_map(|_| rng.choice(whole)));
            let text = String::from_iter(sent.iter().flat_map(|token| [token, blanks[rng.usize(..4)]]));
            assert_eq!(Vec::from_iter(tokens(&text).iter().map(|token| token.text)), sent);
            let noise = String::from_iter(text.chars().filter(|_| rng.bool()));
            assert!(tokens(&noise).iter().all(|token| !token.text.is_empty()));
        }
    }
}
