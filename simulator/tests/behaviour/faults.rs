//! Faults and rate limits.

use std::time::Duration;

use rollset_simulator::{Audience, CallKind, Fault, InvalidFault, Moment, RateLimits, Reply, ThrottleShape};

use crate::support::{Rig, refusal, uniform};

#[test]
fn each_fault_on_a_reimage_has_its_reply_and_its_effect() {
    let server_error = |moment| Fault::ServerError { status: 504, moment };
    let failure = |applied| Fault::FailOperation { code: "RetryableError".into(), applied };
    let cases = [
        (server_error(Moment::BeforeEffect), Some(504), None, 0),
        (server_error(Moment::AfterEffect), Some(504), None, 1),
        (Fault::Refuse { status: 403, code: "AuthorizationFailed".into() }, Some(403), None, 0),
        (Fault::QuotaExceeded, Some(409), None, 0),
        (Fault::ExpireTokens, Some(401), None, 0),
        (Fault::InactiveInstance, Some(400), None, 0),
        (Fault::LoseRequest, None, None, 0),
        (Fault::LoseReply, None, None, 1),
        (Fault::LandLate { delay: 50 }, None, None, 1),
        (Fault::Preempt { applied: true }, Some(202), Some("Canceled"), 1),
        (Fault::Preempt { applied: false }, Some(202), Some("Canceled"), 0),
        (failure(true), Some(202), Some("Failed"), 1),
        (failure(false), Some(202), Some("Failed"), 0),
        (Fault::AllocationFailed, Some(202), Some("Failed"), 0),
        (Fault::NoEffect, Some(202), Some("Succeeded"), 0),
    ];
    for (fault, status, ending, reimages) in cases {
        let mut rig = Rig::of(&uniform(2));
        rig.arm(CallKind::Reimage, fault.clone());
        let response = rig.try_send(&rig.action("reimage", &["0", "1"])).into_response();
        assert_eq!(response.as_ref().map(|response| response.status), status, "{fault:?}");
        rig.settle();
        if let Some((accepted, ending)) = response.zip(ending) {
            assert_eq!(rig.poll(&accepted).json()["status"], ending, "{fault:?}");
        }
        assert_eq!(rig.truth().instance("1").unwrap().reimages, reimages, "{fault:?}");
        assert_eq!(rig.azure.fault_report().fired[fault.name()], 1);
        assert_eq!(serde_json::to_value(&fault).unwrap()["kind"], fault.name());
    }
}

#[test]
fn a_fault_fires_on_its_own_kind_as_often_as_it_was_armed() {
    let mut rig = Rig::of(&uniform(1));
    rig.azure
        .arm_fault(CallKind::GetSet, 2, Fault::ServerError { status: 503, moment: Moment::BeforeEffect })
        .unwrap();
    assert_eq!(
        ["", "/virtualMachines", "", ""].map(|suffix| rig.call("GET", suffix).status),
        [503, 200, 503, 200]
    );
}

#[test]
fn a_late_request_does_nothing_until_it_lands() {
    let mut rig = Rig::of(&uniform(1));
    rig.arm(CallKind::Reimage, Fault::LandLate { delay: 50 });
    assert_eq!(rig.try_send(&rig.action("reimage", &["0"])), Reply::Dropped);
    for (seconds, serving) in [(49, true), (1, false)] {
        rig.wait(seconds);
        assert_eq!(rig.each(|instance| instance.serving), [serving]);
    }
    assert_eq!(rig.azure.calls()[1..].iter().map(|call| call.accepted).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_throttled_call_that_comes_back_too_soon_is_refused_again_and_counted() {
    for (shape, pointer, code) in [
        (ThrottleShape::Arm, "/error/code", "SubscriptionRequestsThrottled"),
        (ThrottleShape::Compute, "/details/0/code", "TooManyRequests"),
    ] {
        let mut rig = Rig::of(&uniform(1));
        rig.arm(CallKind::GetSet, Fault::Throttle { shape, retry_after: 1200 });
        assert_eq!(rig.get("").pointer(pointer).unwrap(), code);
        rig.wait(1000);
        assert_eq!(rig.call("GET", "").header("retry-after"), Some("200"));
        rig.wait(200);
        assert_eq!((rig.call("GET", "").status, rig.azure.fault_report().early_calls), (200, 1));
    }
}

#[test]
fn a_create_that_cannot_be_allocated_leaves_a_failed_set_that_a_second_put_fills() {
    let mut rig = Rig::new(|_| {});
    rig.arm(CallKind::PutSet, Fault::AllocationFailed);
    let created = rig.put(&uniform(2));
    assert_eq!(rig.outcome(&created)["error"]["code"], "AllocationFailed");
    assert_eq!((rig.truth().provisioning_state, rig.truth().instances.len()), ("Failed".into(), 0));
    rig.put(&uniform(2));
    rig.settle();
    assert_eq!((rig.truth().provisioning_state, rig.truth().instances.len()), ("Succeeded".into(), 2));
}

#[test]
fn an_operation_outlives_its_url() {
    for kind in [CallKind::Reimage, CallKind::Poll] {
        let mut rig = Rig::of(&uniform(1));
        rig.arm(kind, Fault::ExpireOperation);
        let accepted = rig.post("reimage", &["0"]);
        assert_eq!(rig.poll(&accepted).status, 404);
        assert_eq!(rig.outcome(&accepted)["error"]["code"], "NotFound");
        assert_eq!(rig.each(|instance| instance.reimages), [1]);
    }
}

#[test]
fn a_polling_url_that_was_cut_short_is_refused() {
    let mut rig = Rig::of(&uniform(1));
    let accepted = rig.post("reimage", &["0"]);
    assert_eq!(rig.follow(&accepted.header("location").unwrap()[..2048]).status, 400);
}

#[test]
fn links_can_point_at_another_loopback_origin_and_nowhere_else() {
    let mut rig = Rig::with(&uniform(2), |settings| settings.page_size = 1);
    let link = |origin: &str| Fault::ForeignLink { origin: origin.into() };
    rig.arm(CallKind::Reimage, link("http://127.0.0.1:9"));
    rig.arm(CallKind::ListInstances, link("http://127.0.0.1:9"));
    assert!(rig.post("reimage", &["0"]).header("location").unwrap().starts_with("http://127.0.0.1:9/"));
    assert!(rig.get("/virtualMachines")["nextLink"].as_str().unwrap().starts_with("http://127.0.0.1:9/"));
    assert!(matches!(
        rig.azure.arm_fault(CallKind::Poll, 1, link("http://elsewhere.invalid")),
        Err(InvalidFault::Origin(_))
    ));
}

#[test]
fn a_short_lived_token_expires_and_a_new_one_works() {
    let mut rig = Rig::new(|settings| settings.token_lifetime = Duration::from_mins(5));
    rig.wait(300);
    assert_eq!(refusal(&rig.put(&uniform(1))), (401, "ExpiredAuthenticationToken".into()));
    rig.token = rig.azure.issue_token(rig.now, Audience::Arm).secret;
    assert_eq!(rig.put(&uniform(1)).status, 201);
}

#[test]
fn an_enforced_bucket_empties_and_refills_by_the_minute() {
    let mut rig = Rig::with(&uniform(1), |settings| settings.rate_limits = RateLimits::Enforced);
    let served =
        |rig: &mut Rig| (0..50).take_while(|_| rig.call("GET", "/virtualMachines").status == 200).count();
    assert_eq!(served(&mut rig), 30);
    assert_eq!(rig.call("GET", "/virtualMachines").header("retry-after"), Some("60"));
    rig.wait(60);
    assert_eq!(served(&mut rig), 10);
    let report = rig.azure.fault_report();
    assert_eq!((report.rate_limited, report.lowest_levels["HighCostGetVMScaleSetResource"]), (3, 0));
}

#[test]
fn buckets_that_are_not_enforced_refuse_nothing() {
    for (limits, left) in [(RateLimits::Reported, 0), (RateLimits::Full, 35)] {
        let mut rig = Rig::with(&uniform(1), |settings| settings.rate_limits = limits);
        assert!((0..40).all(|_| rig.call("GET", "").status == 200));
        let response = rig.call("GET", "");
        let header = response.header("x-ms-ratelimit-remaining-resource").unwrap();
        assert!(header.ends_with(&format!("Microsoft.Compute/GetVMScaleSetResource;{left}")), "{header}");
    }
}

#[test]
fn the_lowest_share_of_each_subscription_bucket_is_reported_after_it_has_refilled() {
    let mut rig = Rig::with(&uniform(1), |settings| settings.rate_limits = RateLimits::Enforced);
    // The set's own bucket holds 36 reads.
    for _ in 0..40 {
        rig.call("GET", "");
    }
    rig.wait(600);
    assert_eq!(rig.call("GET", "").status, 200);
    let shares = rig.azure.fault_report().lowest_shares();
    assert_eq!(shares.get("reads"), Some(&(214.0 / 250.0)));
    assert_eq!(shares.get("GetVMScaleSetSubscriptionMaximum"), Some(&(2364.0 / 2400.0)));
    assert_eq!(shares.get("GetVMScaleSetResource"), None);
    assert_eq!(rig.azure.fault_report().rate_limited, 4);
}
