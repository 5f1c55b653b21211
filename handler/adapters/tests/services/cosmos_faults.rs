//! The Cosmos DB store under the faults that Microsoft's client can inject.

use std::sync::Arc;

use azure_core::http::StatusCode;
use azure_data_cosmos::fault_injection::{
    CustomResponseBuilder, FaultInjectionConditionBuilder, FaultInjectionErrorType as Fault,
    FaultInjectionResultBuilder, FaultInjectionRule, FaultInjectionRuleBuilder, FaultOperationType as On,
};
use jiff::Timestamp;
use rollset_adapters::CosmosStore;
use rollset_engine::{
    Engine, Item, LocalQueue, Next, Permit, StateUpdate, Store, StoreError, SystemClock, TimedOut, Timing,
    Workflow,
};
use serde_json::json;

use crate::fixtures::emulator::Emulator;
use crate::fixtures::{commit, item, web};

const ALWAYS: u32 = u32::MAX;

fn fault(fault: Fault) -> FaultInjectionResultBuilder {
    FaultInjectionResultBuilder::new().with_error(fault)
}

fn reply(reply: CustomResponseBuilder) -> FaultInjectionResultBuilder {
    FaultInjectionResultBuilder::new().with_custom_response(reply.build())
}

async fn faulty(
    on: On,
    result: FaultInjectionResultBuilder,
    times: u32,
) -> (CosmosStore, Arc<FaultInjectionRule>) {
    let condition = FaultInjectionConditionBuilder::new().with_operation_type(on).build();
    let rule = FaultInjectionRuleBuilder::new("fault", result.build())
        .with_condition(condition)
        .with_hit_limit(times);
    let rule = Arc::new(rule.build());
    let rules = vec![Arc::clone(&rule)];
    let store = Emulator::start().await.open();
    (store.with_client(move |client| client.with_fault_injection_rules(rules.clone()).unwrap()), rule)
}

#[tokio::test]
async fn brief_throttling_is_waited_out() {
    let (store, rule) = faulty(On::BatchItem, fault(Fault::TooManyRequests), 2).await;
    store.commit(&commit(&web(), None, json!(1), &["a"])).await.unwrap();
    assert_eq!(rule.hit_count(), 2);
}

#[tokio::test]
async fn lasting_throttling_is_given_up_on() {
    let throttled =
        CustomResponseBuilder::new(StatusCode::TooManyRequests).with_header("x-ms-retry-after-ms", "1500");
    let (store, rule) = faulty(On::BatchItem, reply(throttled), ALWAYS).await;
    let outcome = store.commit(&commit(&web(), None, json!(1), &["a"])).await;
    assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outcome:?}");
    assert_eq!(rule.hit_count(), 3, "one wait fits the budget, and then comes the last attempt");
    assert_eq!(store.load(&web()).await.unwrap(), None);
}

#[tokio::test]
async fn an_outage_is_unavailable_and_never_absence() {
    for outage in [Fault::ServiceUnavailable, Fault::ReadSessionNotAvailable] {
        let (store, rule) = faulty(On::ReadItem, fault(outage), ALWAYS).await;
        store.commit(&commit(&web(), None, json!(1), &[])).await.unwrap();
        let outcome = store.load(&web()).await;
        assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outage:?}: {outcome:?}");
        rule.disable();
        assert_eq!(store.load(&web()).await.unwrap().unwrap().body, json!(1));
    }
}

#[tokio::test]
async fn a_deleted_container_is_never_absence() {
    let gone = CustomResponseBuilder::new(StatusCode::NotFound).with_sub_status(1003);
    let outcome = faulty(On::ReadItem, reply(gone), ALWAYS).await.0.load(&web()).await;
    assert!(
        matches!(&outcome, Err(StoreError::Refused(reason)) if reason.contains("container")),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_lost_reply_is_never_a_refusal() {
    for (on, items) in [(On::CreateItem, &[][..]), (On::BatchItem, &["a"])] {
        let (store, rule) = faulty(on, fault(Fault::ResponseTimeoutAfterService), 1).await;
        let outcome = store.commit(&commit(&web(), None, json!(1), items)).await;
        assert!(matches!(outcome, Err(StoreError::Conflict | StoreError::Unavailable(_))), "{outcome:?}");
        assert_eq!(rule.hit_count(), 1);
        assert_eq!(store.load(&web()).await.unwrap().unwrap().body, json!(1));
    }
}

#[tokio::test]
async fn an_update_lands_once_through_any_fault() {
    for (trouble, times) in
        [(Fault::ResponseTimeoutAfterService, 1), (Fault::ServiceUnavailable, 6), (Fault::TooManyRequests, 3)]
    {
        for on in [On::BatchItem, On::ReplaceItem] {
            let (store, rule) = faulty(on, fault(trouble), times).await;
            let queue = Arc::new(LocalQueue::default());
            let engine =
                Engine::new(Counter, Arc::new(store), queue, Arc::new(SystemClock), Timing::default());
            // Neither looks for its receipt, so only the write id keeps a repeat from counting twice.
            for items in [vec![item("a")], vec![]] {
                let add = |count: &mut u32, _, _| {
                    *count += 1;
                    StateUpdate::Commit(items.clone(), ())
                };
                engine.update(&web(), Some("receipt"), add).await.unwrap();
            }
            assert_eq!(rule.hit_count(), times, "{trouble:?} on {on}");
            assert_eq!(engine.state(&web()).await.unwrap(), Some(2), "{trouble:?} on {on}");
            assert_eq!(engine.item(&web(), "a").await.unwrap(), Some(item("a").body));
        }
    }
}

/// A workflow that only `Engine::update` moves.
struct Counter;

impl Workflow for Counter {
    type State = u32;
    type View = ();
    type Read = ();
    type Observation = ();
    type Call = ();
    type Outcome = ();

    fn decide(&self, _: &mut u32, (): &mut (), _: &mut Vec<Item>, _: Timestamp) -> Next<(), ()> {
        Next::Idle
    }

    async fn observe(&self, (): &()) {}

    fn absorb(&self, (): &mut (), (): (), _: Result<(), TimedOut>) {}

    async fn act(&self, (): (), _: Permit<'_>) {}

    fn record(&self, _: &mut u32, (): &mut (), _: &mut Vec<Item>, (): &(), _: Timestamp) {}
}
