//! Times as people write them.

use jiff::{civil, tz::TimeZone};
use topofleet_common::Timestamp;

/// Reads how long ago it was, or a time, which is in this machine's zone unless it has an offset.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    parse_in_zone(text.trim(), now, &TimeZone::system()).ok_or_else(|| {
        "it is no time such as 2026-03-01T22:00, 22:00 or yesterday, and no span such as 90m or 8h"
            .into()
    })
}

fn parse_in_zone(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    /// Fewer digits are a date, or a span that lacks its unit.
    const DIGITS_OF_UNIX_TIME: usize = 10;
    let today =
        jiff::Timestamp::from_millisecond(now.0.try_into().ok()?).ok()?.to_zoned(zone.clone());
    let local = |time: civil::DateTime| Some(zone.to_timestamp(time).ok()?.as_millisecond());
    let milliseconds = if let Ok(span) = humantime::parse_duration(text.trim_end_matches(" ago")) {
        return Some(Timestamp(now.0.saturating_sub((Timestamp(0) + span).0)));
    } else if let (Ok(seconds), DIGITS_OF_UNIX_TIME) = (text.parse::<i64>(), text.len()) {
        seconds * 1000
    } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
        time.as_millisecond()
    } else if let Ok(time) = text.parse() {
        local(time)?
    } else if let (Ok(time), true) = (text.parse::<civil::Time>(), text.contains(':')) {
        let day =
            if time <= today.time() { today.date() } else { today.date().yesterday().ok()? };
        local(day.to_datetime(time))?
    } else {
        match text {
            "now" => return Some(now),
            "today" => local(today.date().into())?,
            "yesterday" => local(today.date().yesterday().ok()?.into())?,
            _ => return None,
        }
    };
    Some(Timestamp(milliseconds.try_into().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_an_operator_means_it() {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let utc = |text| Timestamp::from(humantime::parse_rfc3339(text).unwrap());
        let now = utc("2026-03-02T06:00:00Z");
        for (text, time) in [
            ("90m", "2026-03-02T04:30:00Z"),
            ("2days ago", "2026-02-28T06:00:00Z"),
            ("2026-03-01T22:00:00Z", "2026-03-01T22:00:00Z"),
            ("2026-03-01T22:00-05:00", "2026-03-02T03:00:00Z"),
            ("2026-03-01 22:00", "2026-03-01T20:00:00Z"),
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("22:00", "2026-03-01T20:00:00Z"),
            ("07:30", "2026-03-02T05:30:00Z"),
            ("yesterday", "2026-02-28T22:00:00Z"),
            ("1772431200", "2026-03-02T06:00:00Z"),
            ("999years", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse_in_zone(text, now, &zone), Some(utc(time)), "{text}");
        }
        for text in ["", "12", "soon", "01/02/2026", "2026-02-30"] {
            assert_eq!(parse_in_zone(text, now, &zone), None, "{text}");
        }
    }
}
