//! Maintenance windows, in the local time of whoever is on call.

use std::str::FromStr;

use derive_more::Display;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind};
use crate::problem::ParseError;

pub const FIELDS: &[Field] = &[
    Field::plain("days", Kind::Sequence(Format::parsed_as::<Day>()))
        .doc("The days on which it opens, such as `[tue, wed]`. By default, every day."),
    Field::plain("start", TIME).doc("When it opens, such as `22:00`.").required(ALL),
    Field::plain("end", TIME)
        .doc("When it closes. If that is not after `start`, it is on the next day.")
        .required(ALL),
    Field::plain("time_zone", Kind::Text(Format::parsed_as::<Zone>()))
        .doc("An IANA name, such as `Europe/Berlin`. By default UTC."),
];

const TIME: Kind = Kind::Text(Format::parsed_as::<TimeOfDay>());

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A stretch of local time, on some days of the week, in which work may start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    #[serde(default)]
    days: Vec<Day>,
    start: TimeOfDay,
    end: TimeOfDay,
    #[serde(default)]
    time_zone: Zone,
}

impl Window {
    /// When one of `windows` next opens. `None` if one is open now, or there are none to wait for.
    pub fn next_opening(windows: &[Self], now: Timestamp) -> Option<Timestamp> {
        let spans = windows.iter().flat_map(|window| window.spans_around(now));
        spans.filter(|(_, end)| now < *end).map(|(start, _)| start).min().filter(|start| now < *start)
    }

    /// The window's spans from yesterday, which may still be open, for two weeks, since a clock change can skip
    /// one.
    fn spans_around(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, Timestamp)> {
        let today = self.time_zone.0.to_datetime(now).date();
        let dates = std::iter::successors(today.yesterday().ok(), |date| date.tomorrow().ok()).take(16);
        let opens_on = |date: &Date| {
            self.days.is_empty()
                || self.days.contains(&Day(date.weekday().to_monday_zero_offset().unsigned_abs()))
        };
        // A time that a clock change skips moves later by the gap. A repeated time means its first occurrence.
        let instant =
            |date: Date, clock: TimeOfDay| self.time_zone.0.to_timestamp(date.to_datetime(clock.0)).ok();
        let span = move |date: Date| {
            let closes_on = if self.end.0 > self.start.0 { date } else { date.tomorrow().ok()? };
            Some((instant(date, self.start)?, instant(closes_on, self.end)?))
        };
        dates.filter(opens_on).filter_map(span).filter(|(start, end)| start < end)
    }
}

/// A day of the week, counted from Monday as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, Display)]
#[display("{}", &DAYS[usize::from(*_0)][..3])]
struct Day(u8);

impl FromStr for Day {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_lowercase();
        let day = (0..).zip(DAYS).find(|(_, name)| text.len() >= 3 && name.starts_with(&text));
        day.map(|(number, _)| Self(number)).ok_or(ParseError("must be a day of the week, such as `mon`"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, Display)]
#[display("{}", _0.strftime("%H:%M"))]
struct TimeOfDay(Time);

impl FromStr for TimeOfDay {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let time = match text.trim() {
            "24:00" => Ok(Time::midnight()),
            text => Time::strptime("%H:%M", text),
        };
        time.map(Self).map_err(|_| ParseError("must be a time of day on the 24-hour clock, such as `22:00`"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, Display)]
#[display("{}", _0.iana_name().unwrap_or("UTC"))]
struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = ParseError;

    /// Uses the time zone database in the binary, so that all workers agree whatever their hosts have.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let zone = TimeZoneDatabase::bundled().get(text.trim());
        zone.map(Self).map_err(|_| ParseError("must be an IANA time zone, such as `Europe/Berlin` or `UTC`"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn opening(window: &Value, now: &str) -> Option<String> {
        let window: Window = serde_json::from_value(window.clone()).unwrap();
        Window::next_opening(&[window], now.parse().unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn a_window_past_midnight_belongs_to_the_day_on_which_it_opens() {
        let window =
            json!({ "days": ["Tuesday"], "start": "22:00", "end": "04:00", "time_zone": "Europe/Berlin" });
        assert_eq!(opening(&window, "2026-01-06T02:00:00Z").as_deref(), Some("2026-01-06T21:00:00Z"));
        assert_eq!(opening(&window, "2026-01-06T21:00:00Z"), None);
        assert_eq!(opening(&window, "2026-01-07T02:59:59Z"), None);
        assert_eq!(opening(&window, "2026-01-07T03:00:00Z").as_deref(), Some("2026-01-13T21:00:00Z"));
    }

    #[test]
    fn local_time_is_kept_across_a_clock_change() {
        let window = json!({ "start": "22:00", "end": "04:00", "time_zone": "Europe/Berlin" });
        assert_eq!(opening(&window, "2026-03-29T01:59:00Z"), None);
        assert_eq!(opening(&window, "2026-03-29T02:00:00Z").as_deref(), Some("2026-03-29T20:00:00Z"));
        assert_eq!(opening(&window, "2026-10-25T02:59:00Z"), None);
    }

    #[test]
    fn a_window_that_the_clocks_skip_opens_the_week_after() {
        let window = json!({ "days": ["sun"], "start": "2:00", "end": "3:00", "time_zone": "Europe/Berlin" });
        assert_eq!(opening(&window, "2026-03-22T12:00:00Z").as_deref(), Some("2026-04-05T00:00:00Z"));
    }

    #[test]
    fn no_window_is_always_open_and_so_is_a_whole_day() {
        assert_eq!(Window::next_opening(&[], Timestamp::UNIX_EPOCH), None);
        assert_eq!(opening(&json!({ "start": "00:00", "end": "24:00" }), "2026-06-01T23:59:59Z"), None);
    }
}
