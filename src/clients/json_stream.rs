//! Cuts JSON objects out of a byte stream that has no delimiters, looking at
//! each byte once however the stream is split.

use bytes::{Buf, Bytes, BytesMut};

/// No message may nest deeper than this.
pub const MAX_DEPTH: usize = 100;
/// After a frame this large, the buffer is given back.
const LARGE: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("a message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a message is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("expected a JSON object but got the byte {0:#04x}")]
    NotJson(u8),
}

pub struct Framer {
    buffer: BytesMut,
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// The depth at which the frame under way began.
    frame: Option<usize>,
    limit: usize,
    max_depth: usize,
    /// When cutting the items out of a list: all that surrounds them.
    outline: Option<Vec<u8>>,
    in_array: bool,
}

impl Framer {
    /// Yields each top-level object, of at most `limit` bytes.
    pub fn messages(limit: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            scanned: 0,
            depth: 0,
            in_string: false,
            frame: None,
            limit,
            max_depth: MAX_DEPTH,
            outline: None,
            in_array: false,
        }
    }

    /// Yields the objects in the arrays of one top-level object, so that a
    /// list never has to be in memory whole.
    pub fn items(limit: usize) -> Self {
        Self { outline: Some(Vec::new()), ..Self::messages(limit) }
    }

    /// Removes the depth limit, so that one deeply nested object cannot break a list or a watch.
    /// Use it only with a parser that skips unknown fields without recursion.
    pub fn at_any_depth(self) -> Self {
        Self { max_depth: usize::MAX, ..self }
    }

    /// The list with `0` in place of each item.
    pub fn into_outline(self) -> Vec<u8> {
        [self.outline.as_deref().unwrap_or_default(), &self.buffer].concat()
    }

    /// Where to put more of the stream.
    pub fn buffer(&mut self) -> &mut BytesMut {
        self.buffer.reserve(READ_SIZE);
        &mut self.buffer
    }

    pub fn next(&mut self) -> Result<Option<Bytes>, FrameError> {
        while self.scanned < self.buffer.len() {
            if self.in_string {
                self.scan_string();
                continue;
            }
            let byte = self.buffer[self.scanned];
            match byte {
                b'{' if self.frame.is_none() && self.starts_frame() => {
                    if let Some(outline) = &mut self.outline {
                        outline.extend(self.buffer[..self.scanned].iter().chain(b"0"));
                    }
                    self.buffer.advance(std::mem::take(&mut self.scanned));
                    self.frame = Some(self.depth);
                    self.depth += 1;
                }
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ if self.depth == 0 && byte != b'{' => return Err(FrameError::NotJson(byte)),
                b'"' => self.in_string = true,
                b'{' | b'[' if self.depth == self.max_depth => return Err(FrameError::TooDeep),
                b'{' | b'[' => {
                    if self.depth == 1 {
                        self.in_array = byte == b'[';
                    }
                    self.depth += 1;
                }
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.frame == Some(self.depth) {
                        return self.cut().map(Some);
                    }
                }
                _ => {}
            }
            self.scanned += 1;
        }
        self.check_size().map(|()| None)
    }

    fn starts_frame(&self) -> bool {
        if self.outline.is_some() { self.depth == 2 && self.in_array } else { self.depth == 0 }
    }

    /// An escape at the very end leaves `scanned` one past the buffer, which skips the next byte to come.
    fn scan_string(&mut self) {
        let rest = &self.buffer[self.scanned..];
        self.scanned += match memchr::memchr2(b'"', b'\\', rest) {
            Some(at) if rest[at] == b'\\' => at + 2,
            Some(at) => {
                self.in_string = false;
                at + 1
            }
            None => rest.len(),
        };
    }

    fn check_size(&self) -> Result<(), FrameError> {
        if self.scanned > self.limit { Err(FrameError::TooLarge(self.limit)) } else { Ok(()) }
    }

    fn cut(&mut self) -> Result<Bytes, FrameError> {
        self.scanned += 1;
        self.check_size()?;
        self.frame = None;
        let frame = self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze();
        if frame.len() > LARGE {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(frame)
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    pub fn any_json() -> impl Strategy<Value = Value> {
        let text = r#"[a{}\[\]"\\é]{0,6}|set|map|uuid"#;
        let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    fn frames(framer: &mut Framer, stream: &[u8], cuts: &[usize]) -> Result<Vec<Bytes>, FrameError> {
        let (mut frames, mut rest) = (Vec::new(), stream);
        for size in cuts.iter().cycle() {
            let Some(chunk) = rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty()) else { break };
            framer.buffer().extend_from_slice(chunk);
            while let Some(frame) = framer.next()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    fn cuts() -> impl Strategy<Value = Vec<usize>> {
        prop::collection::vec(1..9usize, 1..8)
    }

    proptest! {
        #[test]
        fn any_split_yields_the_same_messages(values in prop::collection::vec(any_json(), 0..5), cuts in cuts()) {
            let messages: Vec<_> = values.iter().map(|value| json!({"v": value}).to_string()).collect();
            for gap in ["", " \n"] {
                let got = frames(&mut Framer::messages(1 << 20), messages.join(gap).as_bytes(), &cuts).unwrap();
                prop_assert_eq!(&got, &messages);
            }
        }

        #[test]
        fn any_split_of_a_list_yields_its_items(values in prop::collection::vec(any_json(), 0..5), cuts in cuts()) {
            let items: Vec<_> = values.iter().map(|value| json!({"v": value})).collect();
            let list = |items: Value| json!({"a": {"b": {}}, "items": items, "z": "}"}).to_string();
            let mut framer = Framer::items(1 << 20);
            let got = frames(&mut framer, list(json!(items)).as_bytes(), &cuts).unwrap();
            prop_assert_eq!(got, items.iter().map(Value::to_string).collect::<Vec<_>>());
            prop_assert_eq!(framer.into_outline(), list(json!(vec![0; items.len()])).into_bytes());
        }

        #[test]
        fn arbitrary_bytes_give_the_same_outcome_at_any_split(
            bytes in prop::collection::vec(prop_oneof![4 => prop::sample::select(&b"{{{}[]\"\\ "[..]), 1 => any::<u8>()], 0..200),
            cuts in cuts(),
        ) {
            for framer in [Framer::messages, Framer::items] {
                prop_assert_eq!(frames(&mut framer(1000), &bytes, &cuts), frames(&mut framer(1000), &bytes, &[1000]));
            }
        }
    }

    #[test]
    fn a_message_past_a_limit_is_refused_before_it_ends() {
        let refusal =
            |stream: String| frames(&mut Framer::messages(500), stream.as_bytes(), &[7]).unwrap_err().to_string();
        assert_eq!(refusal(format!("{{\"{}", "x".repeat(600))), "a message is larger than the limit of 500 bytes");
        assert_eq!(
            refusal(format!("{{\"a\":{}", "[".repeat(200))),
            "a message is nested deeper than the limit of 100 levels"
        );
    }
}
