//! Splits the text of a match into tokens.

use derive_more::Display;

/// The longer of two that start alike comes first.
const SYMBOLS: [&str; 14] = ["&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "(", ")", "{", "}", ","];

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Token<'a> {
    Symbol(&'static str),
    /// A field with any bits of it, a number, an address, `$set` or `@group`.
    Word(&'a str),
    /// What stands between two double quotes.
    Quoted(&'a str),
}

pub fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, String> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_.:/$@[]".contains(c);
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        if text.is_empty() {
            return Ok(tokens);
        } else if let Some(comment) = text.strip_prefix("//") {
            text = comment.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some(comment) = text.strip_prefix("/*") {
            text = comment.split_once("*/").ok_or("a comment has no end")?.1;
        } else if let Some(quoted) = text.strip_prefix('"') {
            let (inside, rest) = quoted.split_once('"').ok_or("a quoted name has no end")?;
            if inside.contains('\\') {
                return Err("a quoted name has a backslash".to_owned());
            }
            tokens.push(Token::Quoted(inside));
            text = rest;
        } else if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
            tokens.push(Token::Symbol(symbol));
            text = &text[symbol.len()..];
        } else {
            let (word, rest) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
            if word.is_empty() {
                return Err(format!("{rest:.1?} is out of place"));
            }
            tokens.push(Token::Word(word));
            text = rest;
        }
    }
}
