//! Groups on Apache 5.x: tables in pages, access control, and attributes.

use serde_json::{Map, Value, json};

use crate::{body, of_queue_0, response, run, run_by_request};
use ogive_core::admin::{AdminErrorKind, NewGroup, Operation};
use ogive_core::wire::{Frame, RequestCode, ResponseCode};

const TABLE: RequestCode = RequestCode::GET_ALL_SUBSCRIPTIONGROUP_CONFIG;
const ONE_GROUP: RequestCode = RequestCode::GET_SUBSCRIPTIONGROUP_CONFIG;

/// A table that is given in pages of two, as Apache 5.5 gives it with `splitMetadataSize=2`.
struct PagedTable {
    /// Sorted.
    groups: Vec<&'static str>,
    change_count: u32,
}

impl PagedTable {
    fn new() -> Self {
        Self { groups: ["a", "b", "c", "d", "e"].into(), change_count: 0 }
    }

    fn serve(&self, request: &Frame) -> Option<Frame> {
        let asked_first: usize = request.fields.get("groupSeq")?.parse().unwrap();
        let version = json!({ "counter": self.change_count, "stateVersion": 7, "timestamp": 9 });
        let asked_version = request.fields.get("dataVersion").map(|text| serde_json::from_str::<Value>(text).unwrap());
        let first = if asked_version.as_ref() == Some(&version) { asked_first } else { 0 };
        let page: Map<_, _> = self.groups.iter().skip(first).take(2).map(|&name| (name.into(), json!({}))).collect();
        let body = json!({ "dataVersion": version, "subscriptionGroupTable": page }).to_string();
        Some(response(ResponseCode::SUCCESS, &[("totalGroupNum", &*self.groups.len().to_string())]).with_body(body))
    }
}

fn list(serve: impl FnMut(&Frame) -> Option<Frame>) -> Result<Vec<String>, AdminErrorKind> {
    let listed = run_by_request(Operation::list_groups(), serve).0.map_err(|error| error.kind())?;
    Ok(listed.into_iter().map(|group| group.name).collect())
}

#[test]
fn groups_are_listed_page_by_page() {
    let table = PagedTable::new();
    assert_eq!(list(|request| table.serve(request)).unwrap(), table.groups);
}

#[test]
fn a_list_starts_again_when_the_table_changes_between_two_pages() {
    let mut table = PagedTable::new();
    let listed = list(|request| {
        if request.fields.get("groupSeq") == Some("4") && table.change_count == 0 {
            table.groups.remove(0);
            table.change_count += 1;
        }
        table.serve(request)
    });
    assert_eq!(listed.unwrap(), ["b", "c", "d", "e"]);
}

#[test]
fn a_list_ends_even_if_the_table_never_stops_changing() {
    let mut table = PagedTable::new();
    let listed = list(|request| {
        table.change_count += 1;
        table.serve(request)
    });
    assert_eq!(listed, Err(AdminErrorKind::Refused));
}

#[test]
fn a_group_is_looked_for_up_to_its_page_and_never_asked_for_by_a_request_that_would_create_it() {
    for (group, is_found, page_count) in [("c", true, 2), ("typo", false, 3)] {
        let (table, mut asked) = (PagedTable::new(), Vec::new());
        let (result, _) = run_by_request(Operation::describe_group(group), |request| {
            asked.push(request.request_code());
            table
                .serve(request)
                .or((request.request_code() == RequestCode::GET_CONSUMER_CONNECTION_LIST).then(|| body("{}")))
        });
        let count = |code| asked.iter().filter(|&&it| it == code).count();
        assert_eq!((result.is_ok(), count(TABLE), count(ONE_GROUP)), (is_found, page_count, 0), "{group}");
    }
}

#[test]
fn the_lag_of_a_group_with_offsets_takes_no_table_and_only_the_right_to_subscribe_to_its_topics() {
    let (result, _) = run(Operation::lag("G", None), |code| match code {
        TABLE | ONE_GROUP => panic!("asked for {code}"),
        RequestCode::GET_CONSUME_STATS => Some(body(&of_queue_0(r#"{"brokerOffset":9,"consumerOffset":2}"#))),
        RequestCode::GET_TOPIC_STATS_INFO | RequestCode::GET_MIN_OFFSET => {
            Some(response(ResponseCode::NO_PERMISSION, &()))
        }
        RequestCode::SEARCH_OFFSET_BY_TIMESTAMP => Some(response(ResponseCode::SUCCESS, &[("offset", "4")])),
        RequestCode::GET_MAX_OFFSET => Some(response(ResponseCode::SUCCESS, &[("offset", "0")])),
        _ => None,
    });
    assert_eq!(Vec::from_iter(result.unwrap().iter().map(|queue| queue.lag)), [5]);
}

#[test]
fn an_account_that_may_not_list_groups_asks_for_its_own() {
    let describe = |own: Frame| {
        let serve = |code| match code {
            TABLE => Some(response(ResponseCode::NO_PERMISSION, &())),
            ONE_GROUP => Some(own.clone()),
            RequestCode::GET_CONSUMER_CONNECTION_LIST => Some(body("{}")),
            _ => None,
        };
        run(Operation::describe_group("G"), serve).0
    };
    assert_eq!(describe(body(r#"{"retryMaxTimes":3}"#)).unwrap().max_retries, 3);
    let missing = describe(response(ResponseCode::SUBSCRIPTION_GROUP_NOT_EXIST, &()));
    assert_eq!(missing.unwrap_err().kind(), AdminErrorKind::NotFound);
    let on_apache_4 = describe(response(ResponseCode::REQUEST_CODE_NOT_SUPPORTED, &()));
    assert!(on_apache_4.unwrap_err().to_string().contains("NO_PERMISSION"));
}

#[test]
fn a_groups_attributes_are_not_sent_back_and_its_other_settings_are() {
    let settings = r#"{"attributes":{"priority.factor":"50"},"consumeTimeoutMinute":7}"#;
    let serve = |code| (code == TABLE).then(|| body(&format!(r#"{{"subscriptionGroupTable":{{"G":{settings}}}}}"#)));
    let (result, changes) = run(Operation::create_group(NewGroup::new("G")), serve);
    let sent: Value = serde_json::from_slice(&changes[0].body).unwrap();
    assert_eq!((result.is_ok(), sent.get("attributes"), &sent["consumeTimeoutMinute"]), (true, None, &json!(7)));
}
