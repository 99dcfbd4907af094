use prost::Message;
use prost::encoding::{bytes, string};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::*;

use crate::{CURRENT, FIRST_RELEASE, stored};

fn with_field(message: &impl Message, number: u32) -> Vec<u8> {
    let mut encoded = message.encode_to_vec();
    string::encode(number, &"new".to_owned(), &mut encoded);
    encoded
}

fn wrapped(number: u32, inner: Vec<u8>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(number, &inner, &mut encoded);
    encoded
}

fn tool(no_effect_statuses: Vec<i32>) -> Resource {
    let spec = Spec::Tool(Tool { no_effect_statuses, ..Default::default() });
    Resource { name: "t".into(), spec: Some(spec), applied_by_operator: true, ..Default::default() }
}

#[test]
fn an_unknown_field_is_found_at_any_depth_unless_it_is_advisory() {
    let response = |number| wrapped(1, with_field(&Run::default(), number));
    let unknown = CURRENT.check("GetRunResponse", &response(99)).unwrap_err();
    assert_eq!(unknown.to_string(), "field 99 of `Run`");
    assert_eq!(CURRENT.check("GetRunResponse", &response(199)), Ok(()));
}

#[test]
fn an_unknown_value_of_an_enum_is_found() {
    let run = Run { ending: 77, ..Default::default() };
    let unknown = CURRENT.check("Run", &run.encode_to_vec()).unwrap_err();
    assert_eq!(unknown.to_string(), "the value 77 of `Run.ending`");
}

#[test]
fn pruning_keeps_all_that_is_known() {
    let run =
        Run { id: "r".into(), labels: [("a".into(), "b".into())].into(), ..Default::default() };
    let clean = GetRunResponse { run: Some(run.clone()) }.encode_to_vec();
    assert_eq!(CURRENT.prune("GetRunResponse", &clean), Ok(None));
    for number in [99, 199] {
        let newer = wrapped(1, with_field(&run, number));
        assert_eq!(CURRENT.prune("GetRunResponse", &newer), Ok(Some(clean.clone())));
    }
}

#[test]
fn a_resource_is_refused_rather_than_pruned_of_a_setting() {
    let prune = |resource| {
        let response = GetResourceResponse { resource: Some(resource) };
        FIRST_RELEASE.prune("GetResourceResponse", &response.encode_to_vec())
    };
    assert!(prune(tool(vec![])).is_ok());
    assert_eq!(prune(tool(vec![500])).unwrap_err().to_string(), "`Tool.no_effect_statuses`");
}

#[test]
fn only_what_the_first_release_would_misread_is_stored_so_that_it_cannot_decode_it() {
    assert!(Resource::decode(&*stored::seal(&tool(vec![]))).is_ok());
    let event =
        RunEvent { kind: Some(Kind::JournalRewound(Default::default())), ..Default::default() };
    let sealed = stored::seal(&event);
    assert!(RunEvent::decode(&*sealed).is_err());
    assert_eq!(stored::open::<RunEvent>(&sealed), Ok(&*event.encode_to_vec()));
    assert!(stored::open::<RunEvent>(&stored::mark(&with_field(&event, 99))).is_err());
}
