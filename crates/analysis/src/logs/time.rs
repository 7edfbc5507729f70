//! Finds the time of a log line, in whatever the programs on its way have put before it.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned};

/// `prefix` is all that comes before the name of OVN's logging module.
pub fn find(prefix: &str, now: &Zoned) -> Option<Timestamp> {
    // OVN's own time comes last, and is the closest to the packet's.
    let mut words = prefix.rsplit([' ', '|', '\t']).filter(|word| word.len() >= "2026-01-01T00:00:00Z".len());
    words.find_map(|word| word.parse().ok()).or_else(|| of_syslog(prefix, now)).or_else(|| of_journal(prefix, now))
}

/// Reads journalctl's `1772359200.500000` and `Sun 2026-03-01 10:00:00 CET`. Any zone but UTC is taken for the local one.
fn of_journal(prefix: &str, now: &Zoned) -> Option<Timestamp> {
    let words: Vec<_> = prefix.split(' ').take(4).collect();
    let microseconds = words[0]
        .split_once('.')
        .filter(|(_, fraction)| fraction.len() == 6)
        .and_then(|parts| <[_; 2]>::from(parts).concat().parse().ok());
    microseconds.and_then(|count| Timestamp::from_microsecond(count).ok()).or_else(|| {
        let [_, date, time, zone] = words[..] else { return None };
        let zone = if zone == "UTC" { &TimeZone::UTC } else { now.time_zone() };
        zone.to_timestamp(format!("{date}T{time}").parse().ok()?).ok()
    })
}

/// Reads `Dec 26 08:37:07`, which is in local time and has no year.
fn of_syslog(prefix: &str, now: &Zoned) -> Option<Timestamp> {
    let mut parsed = strtime::parse("%b %e %H:%M:%S", prefix.get(.."Dec 26 08:37:07".len())?).ok()?;
    // The machine that wrote it may be in a time zone ahead of ours.
    let latest = now.timestamp().checked_add(SignedDuration::from_hours(24)).ok()?;
    [1, 0, -1].into_iter().find_map(|years| {
        parsed.set_year(Some(now.year() + years)).ok()?;
        let time: DateTime = parsed.to_datetime().ok()?;
        now.time_zone().to_timestamp(time).ok().filter(|time| *time <= latest)
    })
}
