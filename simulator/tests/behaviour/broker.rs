//! Service Bus queues, on virtual time.

use jiff::Timestamp;
use rollset_simulator::{Broker, Disposition, LockLost, Message};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn send(broker: &mut Broker, second: i64, id: &str) -> Disposition {
    broker.send(at(second), "steps", Message::new("body").with_id(id)).unwrap()
}

fn next_id(broker: &mut Broker, second: i64) -> Option<String> {
    broker.receive(at(second), "steps")?.message.id
}

#[test]
fn a_scheduled_message_is_hidden_until_due_and_then_joins_the_back() {
    let mut broker = Broker::default();
    broker
        .send(at(0), "steps", Message { scheduled_for: Some(at(30)), ..Message::new("").with_id("later") })
        .unwrap();
    assert_eq!((next_id(&mut broker, 10), broker.next_event_at()), (None, Some(at(30))));
    send(&mut broker, 20, "sooner");
    assert_eq!([30, 30].map(|second| next_id(&mut broker, second).unwrap()), ["sooner", "later"]);
}

#[test]
fn a_reused_id_is_dropped_for_ten_minutes_even_after_its_message_was_consumed() {
    let mut broker = Broker::default();
    send(&mut broker, 0, "a");
    let lock = broker.receive(at(0), "steps").unwrap().lock;
    broker.complete(at(1), lock).unwrap();
    assert_eq!(send(&mut broker, 599, "a"), Disposition::Duplicate);
    assert_eq!(send(&mut broker, 600, "a"), Disposition::Queued);
    broker.set_duplicate_detection(false);
    assert_eq!(send(&mut broker, 600, "a"), Disposition::Queued);
}

#[test]
fn a_lock_that_is_not_renewed_is_lost_and_the_message_comes_again() {
    let mut broker = Broker::default();
    send(&mut broker, 0, "a");
    let first = broker.receive(at(0), "steps").unwrap();
    broker.renew(at(50), first.lock).unwrap();
    assert_eq!(next_id(&mut broker, 109), None);
    assert_eq!(broker.receive(at(110), "steps").unwrap().delivery_count, 2);
    assert_eq!(broker.complete(at(110), first.lock), Err(LockLost));
}

#[test]
fn an_abandoned_message_returns_to_the_head_until_it_is_dead_lettered() {
    let mut broker = Broker::default();
    send(&mut broker, 0, "poison");
    send(&mut broker, 0, "good");
    for count in 1..=10 {
        let delivery = broker.receive(at(0), "steps").unwrap();
        assert_eq!((delivery.message.id.as_deref(), delivery.delivery_count), (Some("poison"), count));
        broker.abandon(at(0), delivery.lock).unwrap();
    }
    assert_eq!(next_id(&mut broker, 0).unwrap(), "good");
    assert_eq!(broker.dead_letters(at(0), "steps")[0].delivery_count, 10);
    assert_eq!(broker.receive(at(0), "steps/$DeadLetterQueue").unwrap().message.id.unwrap(), "poison");
}

#[test]
fn messages_can_be_lost_on_purpose_and_their_ids_stay_used() {
    let mut broker = Broker::default();
    broker.drop_next("steps", 1);
    let fates = ["a", "a", "b"].map(|id| send(&mut broker, 0, id));
    assert_eq!(fates, [Disposition::Dropped, Disposition::Duplicate, Disposition::Queued]);
    broker.drop_all("steps");
    assert_eq!(["c", "d"].map(|id| send(&mut broker, 0, id)), [Disposition::Dropped; 2]);
    assert_eq!((broker.sent().len(), broker.pending("steps")), (5, 1));
}
