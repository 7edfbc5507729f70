//! Reads the lines of log files and of standard input, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use analysis::logs::{Line, Parsed};
use anyhow::{Context, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use serde::{Deserialize, Serialize};

/// Many times the length of any line of the ACL log. The rest of a longer line is skipped.
const MAX_LINE: u64 = 1 << 16;
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// How the files begin that hold no plain text.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"\x1f\x8b", "compressed; pipe it through zcat"),
    (b"\x28\xb5\x2f\xfd", "compressed; pipe it through zstdcat"),
    (b"\xfd7zXZ", "compressed; pipe it through xzcat"),
    (b"LPKSHHRH", "a journal; pipe it through journalctl --file"),
    (b"\xff\xfe", "in UTF-16; pipe it through iconv -f UTF-16"),
    (b"\xfe\xff", "in UTF-16; pipe it through iconv -f UTF-16"),
];

/// A place in a regular file, under whatever name it has by now.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    inode: u64,
    offset: u64,
    start: FileStart,
}

/// The first bytes of a file, with zeros after its end. They hold a time, so they tell a file that was emptied and has grown again.
type FileStart = [u8; 32];

fn start_of(file: &File, offset: u64) -> io::Result<FileStart> {
    let mut start = FileStart::default();
    let length = offset.min(start.len() as u64) as usize;
    file.read_exact_at(&mut start[..length], 0).map(|()| start)
}

impl Position {
    pub fn is_not_after(self, other: Self) -> bool {
        self.inode == other.inode && self.offset <= other.offset
    }
}

pub struct LogInput {
    path: PathBuf,
    reader: BufReader<Box<dyn Read + Send>>,
    /// For a regular file.
    inode: Option<u64>,
    bytes_read: u64,
    start: FileStart,
    /// What has been read of the next line.
    text: Vec<u8>,
}

impl LogInput {
    /// The path `-` is standard input.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::open_at(path, 0)
    }

    pub fn open_at_end(path: &Path) -> anyhow::Result<Self> {
        Self::open_at(path, std::fs::metadata(path).map_or(0, |metadata| metadata.len()))
    }

    /// Goes on where an earlier reader was, even if that file has been rotated within its folder. `None` if it is gone.
    pub fn resume(path: &Path, Position { inode, offset, start }: Position) -> anyhow::Result<Option<Self>> {
        let siblings = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let mut files = [path.to_owned()].into_iter().chain(siblings.map(|entry| entry.path()));
        let is_it = |file: &PathBuf| std::fs::metadata(file).is_ok_and(|it| it.ino() == inode && it.len() >= offset);
        let input = files.find(is_it).map(|file| Self::open_at(&file, offset)).transpose()?;
        Ok(input.filter(|input| input.start == start).map(|input| Self { path: path.to_owned(), ..input }))
    }

    /// That of the next line. Only a regular file has one.
    pub fn position(&self) -> Option<Position> {
        self.inode.map(|inode| Position { inode, offset: self.bytes_read, start: self.start })
    }

    fn open_at(path: &Path, offset: u64) -> anyhow::Result<Self> {
        let mut start = FileStart::default();
        let (source, inode): (Box<dyn Read + Send>, _) = if path == "-" {
            (Box::new(io::stdin()), None)
        } else {
            let mut file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            let metadata = file.metadata()?;
            ensure!(
                !metadata.is_dir(),
                "{} is a folder; name the log files, and give manifests with -f",
                path.display()
            );
            if offset > 0 {
                start = start_of(&file, offset)?;
                file.seek(SeekFrom::Start(offset))?;
            }
            (Box::new(file), metadata.is_file().then(|| metadata.ino()))
        };
        Ok(Self {
            path: path.to_owned(),
            reader: BufReader::with_capacity(1 << 16, source),
            inode,
            bytes_read: offset,
            start,
            text: Vec::new(),
        })
    }

    /// Hands over each line up to the end.
    pub fn read(mut self, mut take: impl FnMut(Parsed)) -> anyhow::Result<()> {
        let now = Zoned::now();
        while self.fill()? {
            take(self.parse(&now));
        }
        // The last line may have no end.
        take(self.parse(&now));
        Ok(())
    }

    /// Hands over each line, and the position after it, until `take` returns false. It waits for a file to grow, and goes on in the next one when it is rotated.
    pub fn follow(mut self, mut take: impl FnMut(Parsed, Option<Position>) -> bool) -> anyhow::Result<()> {
        let (mut is_finished, zone) = (false, TimeZone::system());
        let now = || Timestamp::now().to_zoned(zone.clone());
        loop {
            while self.fill()? {
                if !take(self.parse(&now()), self.position()) {
                    return Ok(());
                }
            }
            let Some(inode) = self.inode else {
                take(self.parse(&now()), None);
                return Ok(());
            };
            match std::fs::metadata(&self.path) {
                _ if is_finished => (self, is_finished) = (Self::open(&self.path)?, false),
                // The writer goes on in the old file until it has opened the new one. Then that is read to its end once more.
                Ok(now) if now.ino() != inode && now.len() > 0 => is_finished = true,
                Ok(now) if now.ino() == inode && now.len() < self.bytes_read => self = Self::open(&self.path)?,
                _ => std::thread::sleep(POLL_PERIOD),
            }
        }
    }

    /// Returns whether `text` now holds a whole line.
    fn fill(&mut self) -> anyhow::Result<bool> {
        let name = if self.path == *"-" { Path::new("standard input") } else { &self.path };
        let context = || format!("cannot read {}", name.display());
        if self.bytes_read == 0 {
            let start = self.reader.fill_buf().with_context(context)?;
            if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| start.starts_with(magic)) {
                anyhow::bail!("{} is {what}", name.display());
            }
        }
        let room = MAX_LINE - self.text.len() as u64;
        let count = (&mut self.reader).take(room).read_until(b'\n', &mut self.text).with_context(context)?;
        let unfilled = self.start.iter_mut().skip(self.bytes_read as usize);
        unfilled.zip(&self.text[self.text.len() - count..]).for_each(|(kept, byte)| *kept = *byte);
        self.bytes_read += count as u64;
        if self.text.len() as u64 == MAX_LINE && !self.text.ends_with(b"\n") {
            self.bytes_read += self.reader.skip_until(b'\n').with_context(context)? as u64;
            return Ok(true);
        }
        Ok(self.text.ends_with(b"\n"))
    }

    fn parse(&mut self, now: &Zoned) -> Parsed {
        let parsed = Line::parse(String::from_utf8_lossy(&self.text).trim_start_matches('\u{feff}'), now);
        self.text.clear();
        parsed
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_file_that_was_emptied_and_has_grown_again_is_not_resumed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "10:00 a\n").unwrap();
        let mut input = LogInput::open(file.path()).unwrap();
        assert!(input.fill().unwrap());

        for (text, is_resumed) in [("10:00 a\n10:01 b\n", true), ("10:02 c\n10:03 d\n", false)] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(LogInput::resume(file.path(), input.position().unwrap()).unwrap().is_some(), is_resumed);
        }
    }

    #[test]
    fn what_is_written_between_a_rotation_and_the_reopening_is_not_lost() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("acl.log");
        let line =
            |name| format!("|acl_log|INFO|name=\"{name}\", verdict=drop: icmp,nw_src=10.0.0.1,nw_dst=10.0.0.2\n");
        let mut old = File::create(&path).unwrap();
        let (input, (sender, names)) = (LogInput::open(&path).unwrap(), mpsc::channel());
        std::fs::rename(&path, folder.path().join("acl.log.1")).unwrap();
        let mut new = File::create(&path).unwrap();
        std::thread::spawn(move || {
            input.follow(|parsed, _| matches!(parsed, Parsed::Line(line) if sender.send(line.name.clone()).is_ok()))
        });
        for (is_reopened, name) in [(false, "a"), (false, "b"), (false, "c"), (true, "d")] {
            if is_reopened { &mut new } else { &mut old }.write_all(line(name).as_bytes()).unwrap();
            assert_eq!(names.recv_timeout(Duration::from_secs(60)).unwrap(), name);
        }
    }
}
