//! A request is refused with a reason, or it can be sent on, stored and planned without changing.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use rollset_fuzz::{check_message, check_printable, check_refusal};
use rollset_spec::{Action, AnyRequest, Live, Origin, Request, plan, read_all};

fuzz_target!(|bytes: &[u8]| match read_all(bytes, Origin::Message) {
    Err(problems) => check_refusal(&problems),
    Ok(asks) => {
        for ask in asks {
            check_message(&ask);
            if let AnyRequest::Set(request) = ask {
                check(request);
            }
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    rollset_fuzz::mutate(data, size, max_size, seed)
});

fn check(request: Request) {
    request.warnings.iter().for_each(|warning| check_printable(warning));

    let Ok(action) =
        request.action.try_map_secrets(|slot, _| Ok::<_, std::convert::Infallible>(slot.to_string()));
    let stored = serde_json::to_string(&action).expect("an action can be stored");
    assert_eq!(serde_json::from_str::<Action<String>>(&stored).expect("and loaded"), action);

    if let Action::Apply(apply) = action {
        let live = Live::new(apply.model.render());
        for found in [None, Some(&live)] {
            plan(&[], &apply.model, found).to_string().lines().for_each(check_printable);
        }
    }
}
