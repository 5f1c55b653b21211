use std::time::Duration;

use rollset_judge::looks;

fn minutes(judged: Duration) -> Vec<u64> {
    looks(judged, 1).iter().map(|look| look.after.as_secs() / 60).collect()
}

#[test]
fn looks_double_until_the_end_of_the_window() {
    assert_eq!(minutes(Duration::from_mins(58)), [10, 20, 40, 58]);
}

#[test]
fn no_look_comes_just_before_the_last() {
    assert_eq!(minutes(Duration::from_mins(42)), [10, 20, 42]);
}

#[test]
fn a_short_window_has_one_look_at_its_last_whole_minute() {
    assert_eq!(minutes(Duration::from_secs(200)), [3]);
    assert_eq!(minutes(Duration::ZERO), [0]);
}

#[test]
fn the_looks_of_a_roll_ascend_and_spend_one_percent() {
    for judged in (0..200).map(Duration::from_mins).chain([Duration::MAX]) {
        for comparisons in [0_u8, 1, 2, 12] {
            let looks = looks(judged, comparisons.into());
            assert!(looks.is_sorted_by(|a, b| a.after < b.after));
            let spent =
                looks.iter().map(|look| look.false_alarm).sum::<f64>() * f64::from(comparisons.max(1));
            assert!((spent - 0.01).abs() < 1e-12, "{judged:?}, {comparisons}: {spent}");
        }
    }
}
