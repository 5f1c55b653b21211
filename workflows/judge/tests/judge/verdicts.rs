use rollset_judge::{Evidence, Series, Test, Verdict};

use crate::{HIGHER, LOWER, evidence, is_harm, series};

fn steady(level: f64) -> Series {
    series(30, |_| Some(level))
}

/// Instances within 4% of `level`.
fn fleet(size: u32, level: f64) -> Vec<Series> {
    (0..size).map(|index| steady(level * (0.96 + 0.02 * f64::from(index % 5)))).collect()
}

#[track_caller]
fn harm(verdict: Verdict) -> Evidence {
    let Verdict::Harm(evidence) = verdict else { panic!("expected harm: {verdict:?}") };
    evidence
}

#[track_caller]
fn passes(verdict: Verdict) -> Evidence {
    let Verdict::NoHarmSeen(evidence) = verdict else { panic!("expected a pass: {verdict:?}") };
    evidence
}

#[track_caller]
fn no_data(verdict: Verdict) -> String {
    let Verdict::NoData(reason) = verdict else { panic!("expected no data: {verdict:?}") };
    reason
}

#[test]
fn a_regression_is_harm_and_an_improvement_is_not() {
    let old = fleet(10, 100.0);
    assert!((harm(HIGHER.judge(&[steady(150.0)], &old)).change - 0.5).abs() < 0.01);
    assert!((harm(LOWER.judge(&[steady(50.0)], &old)).change + 0.5).abs() < 0.01);
    passes(HIGHER.judge(&[steady(50.0)], &old));
    passes(LOWER.judge(&[steady(150.0)], &old));
}

#[test]
fn the_interval_is_that_of_students_t() {
    // Tables give 2.821 for a tail of 1% on 9 degrees of freedom.
    let test = Test { false_alarm: 0.01, ..HIGHER };
    let found = passes(test.judge(&[steady(100.0)], &vec![steady(100.0); 10]));
    assert!((found.high.ln_1p() - 2.821 * 0.03 * 1.1_f64.sqrt()).abs() < 1e-4, "{found:?}");
}

#[test]
fn among_a_thousand_instances_the_margin_decides() {
    let old = fleet(900, 100.0);
    passes(HIGHER.judge(&fleet(100, 109.0), &old));
    harm(HIGHER.judge(&fleet(100, 112.0), &old));
}

#[test]
fn a_pass_among_unlike_instances_says_that_much_could_be_missed() {
    let old = [60.0, 80.0, 100.0, 120.0, 150.0].map(steady);
    assert!(passes(HIGHER.judge(&[steady(150.0)], &old)).could_miss > 1.0);
}

#[test]
fn identical_old_instances_do_not_make_a_small_change_certain() {
    let old = vec![steady(100.0); 9];
    passes(HIGHER.judge(&[steady(115.0)], &old));
    harm(HIGHER.judge(&[steady(150.0)], &old));
}

#[test]
fn no_errors_anywhere_is_a_pass() {
    for test in [HIGHER, LOWER] {
        let found = passes(test.judge(&[steady(0.0)], &fleet(9, 0.0)));
        assert_eq!(found.to_string(), "The typical level is 0 on 1 new instance and 0 on 9 old ones.");
    }
}

#[test]
fn lasting_errors_against_none_are_harm_whatever_their_size() {
    for ratio in [1e-6, 0.5] {
        harm(HIGHER.judge(&[steady(ratio)], &fleet(9, 0.0)));
        harm(HIGHER.judge(&[series(30, |minute| Some(ratio * f64::from(minute % 2)))], &fleet(9, 0.0)));
        harm(HIGHER.judge(&[0.0, 0.0, ratio].map(steady), &fleet(17, 0.0)));
    }
}

#[test]
fn a_stray_error_against_none_is_not_harm_whatever_its_size() {
    for ratio in [1e-6, 0.5] {
        let stray = series(30, |minute| Some(if minute == 7 { ratio } else { 0.0 }));
        passes(HIGHER.judge(&[stray], &fleet(9, 0.0)));
    }
}

#[test]
fn rare_errors_on_the_old_instances_do_not_hide_constant_ones() {
    let rare = |errors| series(30, move |minute| Some(if minute < errors { 0.01 } else { 0.0 }));
    harm(HIGHER.judge(&[steady(0.01)], &[0, 0, 1, 0, 2, 0, 1, 0, 0].map(rare)));
}

#[test]
fn throughput_that_stops_is_harm() {
    harm(LOWER.judge(&[steady(0.0)], &fleet(5, 100.0)));
}

#[test]
fn negative_values_keep_their_direction() {
    let old = fleet(9, -100.0);
    assert!(harm(HIGHER.judge(&[steady(-50.0)], &old)).change > 0.0);
    assert!(harm(LOWER.judge(&[steady(-150.0)], &old)).change < 0.0);
    let around_zero = [-2.0, -1.0, -1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 2.0].map(steady);
    passes(HIGHER.judge(&[steady(2.0)], &around_zero));
    harm(HIGHER.judge(&[steady(50.0)], &around_zero));
}

#[test]
fn one_slow_machine_among_three_new_ones_is_not_harm() {
    passes(HIGHER.judge(&[100.0, 100.0, 200.0].map(steady), &fleet(17, 100.0)));
}

#[test]
fn gross_harm_to_one_new_instance_or_plain_harm_to_most_is_caught() {
    harm(HIGHER.judge(&[100.0, 100.0, 400.0].map(steady), &fleet(17, 100.0)));
    harm(HIGHER.judge(&[100.0, 150.0, 150.0].map(steady), &fleet(17, 100.0)));
}

#[test]
fn missing_the_quiet_minutes_is_not_harm() {
    let load = |minute| if minute < 10 { 10.0 } else { 100.0 };
    let new = series(30, |minute| (minute >= 10).then(|| load(minute)));
    let found = passes(HIGHER.judge(&[new], &vec![series(30, |minute| Some(load(minute))); 9]));
    assert!(found.change.abs() < 1e-9);
}

#[test]
fn a_value_that_is_not_finite_is_no_point() {
    let old = fleet(9, 100.0);
    let with = |odd| HIGHER.judge(&[series(30, |minute| if minute == 3 { odd } else { Some(100.0) })], &old);
    for odd in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        assert_eq!(with(Some(odd)), with(None));
        no_data(HIGHER.judge(&[steady(odd)], &old));
    }
}

#[test]
fn one_silent_new_instance_is_no_data() {
    for silent in [series(30, |_| None), series(0, |_| None)] {
        assert_eq!(
            no_data(HIGHER.judge(&[steady(100.0), silent, steady(100.0)], &fleet(17, 100.0))),
            "1 of 3 new instances had points for under two thirds of the 30 minutes"
        );
    }
}

#[test]
fn a_new_instance_that_stops_reporting_is_no_data() {
    let stopped = series(30, |minute| (minute < 25).then_some(100.0));
    let reason = no_data(HIGHER.judge(&[stopped], &fleet(9, 100.0)));
    assert_eq!(reason, "1 of 1 new instances had no point in the last 5 minutes");
}

#[test]
fn no_instances_or_no_minutes_is_no_data() {
    no_data(HIGHER.judge(&[], &fleet(9, 100.0)));
    no_data(HIGHER.judge(&[series(0, |_| None)], &vec![series(0, |_| None); 9]));
}

#[test]
fn silent_old_instances_are_left_out_until_too_few_remain() {
    let judge = |reporting, silent| {
        HIGHER
            .judge(&[steady(100.0)], &[fleet(reporting, 100.0), vec![series(30, |_| None); silent]].concat())
    };
    assert_eq!(passes(judge(6, 6)).old_count, 6);
    assert!(no_data(judge(6, 7)).starts_with("6 of 13 old instances"));
    assert!(no_data(judge(4, 1)).starts_with("4 of 5 old instances"));
}

#[test]
fn four_old_instances_are_too_few_but_silence_comes_first() {
    assert_eq!(HIGHER.judge(&[steady(900.0)], &fleet(4, 100.0)), Verdict::TooFewOld { old: 4 });
    no_data(HIGHER.judge(&[series(30, |_| None)], &fleet(4, 100.0)));
}

#[test]
fn evidence_reads_as_a_sentence() {
    let verdict = HIGHER.judge(&vec![steady(0.18); 3], &vec![steady(0.12); 17]);
    assert!(is_harm(&verdict));
    assert_eq!(
        evidence(&verdict).unwrap().to_string(),
        "The typical level is 0.180 on 3 new instances and 0.120 on 17 old ones, \
         a change of +50% (between +42% and +59%)."
    );
}

#[test]
fn an_idle_old_instance_weakens_the_test_and_the_evidence_says_so() {
    let old = [fleet(16, 100.0), vec![steady(0.0)]].concat();
    assert!(passes(HIGHER.judge(&fleet(3, 150.0), &old)).could_miss > 0.5);
}
