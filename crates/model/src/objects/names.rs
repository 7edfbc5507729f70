//! Kubernetes' rules for names, and lists of names in messages.

fn is_word(text: &str, edge: fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().zip(bytes.last()).is_some_and(|(first, last)| edge(*first) && edge(*last))
        && bytes.iter().all(|b| edge(*b) || inner.contains(b))
}

fn is_lowercase_word(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

pub fn is_label_text(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |b| b.is_ascii_alphanumeric(), b"-_.")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && is_label_text(name)
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_lowercase_word(text)
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lowercase_word)
}

pub fn is_port_name(text: &str) -> bool {
    text.len() <= 15 && is_lowercase_word(text) && !text.contains("--") && text.bytes().any(|b| b.is_ascii_lowercase())
}

/// The first three names, with commas between, and how many more there are.
pub fn first_few(names: &[impl std::fmt::Display]) -> String {
    let some = names.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if names.len() > 3 { format!("{some} and {} more", names.len() - 3) } else { some }
}

/// The text, or its first characters and an ellipsis.
pub fn shortened(text: &str, characters: usize) -> std::borrow::Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
