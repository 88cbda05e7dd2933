//! Random POPs, acks, changes and crashes, checked against a plain list of what each message is waiting for.

use super::*;

const MAX_RETRIES: i32 = 3;

#[derive(Clone, Debug)]
enum Expected {
    Invisible { got: Got, until: Instant },
    Acknowledged,
}

/// By queue and offset. A message that was never popped has no entry.
type Model = BTreeMap<(u32, u64), Expected>;

#[test]
fn every_message_is_hidden_repeated_and_finished_as_promised() {
    for seed in 0..30 {
        run(seed);
    }
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let store = StoreConfig::default().with_log_file_size(4096);
    let mut rig =
        Rig::with(if seed.is_multiple_of(2) { sync_flush() } else { BrokerConfig::default().with_store(store) });
    rig.limit_retries(MAX_RETRIES);
    rig.fill(0, 1);
    let (mut model, mut handles) = (Model::new(), Vec::new());
    for _ in 0..300 {
        // Recent handles are mostly good, and older ones stale.
        let recent = handles.len().checked_sub(1 + random.usize(..20)).map(|index| Got::clone(&handles[index]));
        let time = Duration::from_millis(random.u64(1000..20_000));
        match (random.u32(..20), recent) {
            (0..3, _) => rig.fill(random.i32(0..3), random.u64(1..8)),
            (3..7, _) => handles.extend(pop(&mut rig, &mut model, random.i32(1..6), time)),
            (7..14, Some(got)) => {
                rig.ack(&got);
                if let Some(expected) = current(&mut model, &got, rig.now) {
                    *expected = Expected::Acknowledged;
                }
            }
            (14..16, Some(got)) => match current(&mut model, &got, rig.now) {
                Some(expected) => {
                    let got = rig.change(&got, time);
                    handles.push(got.clone());
                    *expected = Expected::Invisible { got, until: rig.now.monotonic + time };
                }
                None => assert_eq!(rig.ask_change(&got, time, None).head.code, 208, "seed {seed}"),
            },
            (16, _) => {
                rig.wait(MILLISECOND * 100);
                rig.crash();
            }
            (17, _) => rig.restart(),
            _ => rig.wait(time / 4),
        }
    }

    while !pop(&mut rig, &mut model, 32, SECOND).is_empty() || rig.in_flight_count() > 0 {
        rig.wait(SECOND);
    }
    let unacknowledged = model.iter().filter(|(_, expected)| matches!(expected, Expected::Invisible { .. }));
    let mut expected: Vec<_> = unacknowledged.map(|((_, offset), _)| offset.to_string()).collect();
    let mut dead = rig.dead_letters();
    expected.sort();
    dead.sort();
    assert_eq!(dead, expected, "seed {seed}");
}

/// Pops, and checks that it gets as many of the visible messages as it may, and no other.
fn pop(rig: &mut Rig, model: &mut Model, max_count: i32, time: Duration) -> Vec<Got> {
    rig.wait(Duration::ZERO);
    let now = rig.now.monotonic;
    let retries_if_visible = |expected: Option<&Expected>| match expected {
        None => Some(0),
        Some(Expected::Invisible { got, until }) if *until <= now && got.reconsume_times < MAX_RETRIES => {
            Some(got.reconsume_times + 1)
        }
        _ => None,
    };
    let stored = (0..3).flat_map(|id| (0..rig.bounds(TOPIC, id).max).map(move |offset| (id, offset)));
    let visible_count = stored.filter(|key| retries_if_visible(model.get(key)).is_some()).count();
    let popped = rig.pop(PopRequest { max_count, invisible_ms: time.as_millis() as i64, ..POP });
    assert_eq!(popped.len(), visible_count.min(max_count as usize));
    for got in &popped {
        let key = (got.handle.queue_id, got.handle.offset);
        let before = model.insert(key, Expected::Invisible { got: got.clone(), until: now + time });
        assert_eq!(retries_if_visible(before.as_ref()), Some(got.reconsume_times), "{before:?}");
    }
    popped
}

/// The entry of `got`, if its handle is good.
fn current<'a>(model: &'a mut Model, got: &Got, now: Now) -> Option<&'a mut Expected> {
    model.get_mut(&(got.handle.queue_id, got.handle.offset)).filter(|expected| {
        matches!(expected, Expected::Invisible { got: last, until } if last.handle == got.handle && *until > now.monotonic)
    })
}
