use fastrand::Rng;
use rollset_judge::{Series, Test, Verdict};

use crate::{HIGHER, LOWER, evidence, is_harm, series};

const SEEDS: u64 = 400;

/// New and old instances of a metric that is never negative, with gaps, and sometimes mostly zeros.
fn groups(seed: u64) -> (Vec<Series>, Vec<Series>) {
    let mut rng = Rng::with_seed(seed);
    let (minutes, new, old) = (rng.u32(5..40), rng.usize(1..6), rng.usize(5..20));
    let (spread, noise, harm) = (rng.f64() * 0.3, rng.f64(), 0.3 + rng.f64() * 2.0);
    let (gaps, zeros) = (if rng.bool() { 0.05 } else { 0.0 }, if rng.bool() { rng.f64() } else { 0.0 });
    let mut instance = |factor: f64| {
        let level = factor * (1.0 + spread * rng.f64());
        series(minutes, |_| {
            let value = if rng.f64() < zeros { 0.0 } else { level * (1.0 + noise * rng.f64()) };
            (rng.f64() >= gaps).then_some(value)
        })
    };
    ((0..new).map(|_| instance(harm)).collect(), (0..old).map(|_| instance(1.0)).collect())
}

fn times(group: &[Series], factor: f64) -> Vec<Series> {
    let scaled =
        |series: &Series| series.values.iter().map(|value| value.map(|value| value * factor)).collect();
    group.iter().map(|series| Series { values: scaled(series) }).collect()
}

#[track_caller]
fn assert_alike(a: &Verdict, b: &Verdict, sign: f64, seed: u64) {
    assert_eq!(std::mem::discriminant(a), std::mem::discriminant(b), "seed {seed}");
    if let (Some(a), Some(b)) = (evidence(a), evidence(b)) {
        for (a, b) in [(a.change, sign * b.change), (a.could_miss, b.could_miss)] {
            assert!((a - b).abs() <= 1e-9 * a.abs().max(1.0), "seed {seed}: {a} and {b}");
        }
    }
}

#[test]
fn the_cases_reach_every_verdict_that_depends_on_data() {
    let verdicts: Vec<_> = (0..SEEDS).map(groups).map(|(new, old)| HIGHER.judge(&new, &old)).collect();
    assert!(verdicts.iter().filter(|verdict| is_harm(verdict)).count() > 40);
    assert!(verdicts.iter().filter(|verdict| matches!(verdict, Verdict::NoHarmSeen(_))).count() > 40);
    assert!(verdicts.iter().any(|verdict| matches!(verdict, Verdict::NoData(_))));
}

#[test]
fn the_unit_does_not_matter() {
    for seed in 0..SEEDS {
        let (new, old) = groups(seed);
        for unit in [1e-300, 0.001, 7.0, 1e300] {
            let scaled = HIGHER.judge(&times(&new, unit), &times(&old, unit));
            assert_alike(&HIGHER.judge(&new, &old), &scaled, 1.0, seed);
        }
    }
}

#[test]
fn the_order_of_instances_does_not_matter() {
    for seed in 0..SEEDS {
        let (mut new, mut old) = groups(seed);
        let before = HIGHER.judge(&new, &old);
        Rng::with_seed(seed).shuffle(&mut new);
        Rng::with_seed(seed).shuffle(&mut old);
        assert_eq!(HIGHER.judge(&new, &old), before, "seed {seed}");
    }
}

#[test]
fn lower_is_higher_with_the_sign_turned() {
    for seed in 0..SEEDS {
        let (new, old) = groups(seed);
        let turned = LOWER.judge(&times(&new, -1.0), &times(&old, -1.0));
        assert_alike(&HIGHER.judge(&new, &old), &turned, -1.0, seed);
    }
}

#[test]
fn more_harm_never_turns_harm_into_a_pass() {
    for seed in 0..SEEDS {
        let (new, old) = groups(seed);
        let factors = [1.0, 1.05, 1.2, 1.5, 2.0, 5.0, 100.0, 1e6];
        let higher = factors.map(|factor| is_harm(&HIGHER.judge(&times(&new, factor), &old)));
        let lower = factors.map(|factor| is_harm(&LOWER.judge(&times(&new, factor.recip()), &old)));
        assert!(higher.is_sorted() && lower.is_sorted(), "seed {seed}: {higher:?}, {lower:?}");
    }
}

#[test]
fn any_input_gives_finite_and_ordered_evidence() {
    let finite = [0.0, -0.0, 1.0, -1.0, 0.001, 1e-12, 1e-200, 5e-324, 1e200, f64::MAX, f64::MIN];
    let odd = [&finite[..], &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]].concat();
    let mut judged = 0;
    for seed in 0..SEEDS * 10 {
        let mut rng = Rng::with_seed(seed);
        let mut pick = || odd[rng.usize(..odd.len())];
        let test = Test { margin: pick(), false_alarm: pick(), ..if seed % 2 == 0 { HIGHER } else { LOWER } };
        let minutes = rng.u32(..8);
        let mut group = |most| -> Vec<_> {
            let palette: Vec<_> = (0..rng.usize(1..4)).map(|_| odd[rng.usize(..odd.len())]).collect();
            let size = rng.usize(..most);
            let instance =
                |_| series(minutes + u32::from(rng.u8(..20) == 0), |_| rng.choice(&palette).copied());
            (0..size).map(instance).collect()
        };
        if let Some(it) = evidence(&test.judge(&group(5), &group(30))) {
            let figures = [it.new_value, it.old_value, it.change, it.low, it.high, it.could_miss];
            assert!(figures.iter().all(|figure| figure.is_finite()), "seed {seed}: {it:?}");
            assert!(
                it.low <= it.change && it.change <= it.high && it.could_miss >= 0.0,
                "seed {seed}: {it:?}"
            );
            assert!(!it.to_string().contains("inf"), "seed {seed}: {it}");
            judged += 1;
        }
    }
    assert!(judged > SEEDS);
}

#[test]
fn every_set_size_and_budget_has_an_interval_that_narrows_with_the_budget() {
    let flat = series(1, |_| Some(1.0));
    for size in (5..60).chain([99, 500, 999, 5000]) {
        let old = vec![flat.clone(); size];
        let highs = [1e-9, 1e-6, 1e-4, 0.0005, 0.0035, 0.01, 0.4].map(|false_alarm| {
            evidence(&Test { false_alarm, ..HIGHER }.judge(&old[..1], &old)).unwrap().high
        });
        assert!(highs.is_sorted_by(|a, b| a > b && *b > 0.0), "{size}: {highs:?}");
    }
}
