//! The census, on heaps that are built here.

mod built;

use built::{Built, Script, buffer, dict, instance, list, string};
use leakline_heap::{Collection, Findings, Leg, Object, Question, Release, Spot, Start};
use leakline_recording::{HolderKind, Path};

const MB: usize = 1 << 20;

fn names(findings: &Findings) -> Vec<String> {
    findings.suspects.iter().map(|suspect| suspect.holder.path.name()).collect()
}

fn assert_near(bytes: i64, expected: usize, tolerance: f64) {
    assert!((bytes as f64 / expected as f64 - 1.0).abs() <= tolerance, "{bytes} is not near {expected}");
}

fn small_lists(count: usize) -> impl Iterator<Item = Built> {
    std::iter::repeat_with(|| list([])).take(count)
}

#[test]
fn a_list_that_gains_items_is_named_and_a_larger_one_that_does_not_is_left_alone() {
    let kept = list([buffer(MB)]);
    let script = Script::new(&[("data", list([buffer(500 * MB)])), ("kept", kept)]);
    let (findings, plans) = script.growth(|| (0..3).for_each(|_| kept.push(buffer(MB))));
    assert_eq!(names(&findings), ["kept"]);
    let suspect = &findings.suspects[0];
    assert_eq!((suspect.holder.kind, suspect.holder.items, suspect.holder.items_added), (HolderKind::Collection, 4, 3));
    assert_near(suspect.holder.growth, 3 * MB, 0.01);
    let collection = Collection { address: kept.address(), kind: kept.kind_address(), length_offset: 16 };
    assert!(matches!(suspect.spots[..], [Spot::Length { of, least: 4, .. }] if of == collection));
    assert_eq!(suspect.collection, Some(collection));
    assert_eq!(plans[0].releases, [Release::Empty(kept)]);
}

#[test]
fn a_ring_that_turns_over_has_not_grown() {
    let ring = list([buffer(MB), buffer(MB)]);
    let (findings, _) = Script::new(&[("ring", ring)]).growth(|| {
        ring.remove_first();
        ring.push(buffer(MB));
    });
    assert_eq!(names(&findings), [""; 0]);
}

#[test]
fn a_list_that_was_empty_is_named_at_its_first_growth() {
    let kept = list([]);
    let (findings, _) = Script::new(&[("kept", kept)]).growth(|| kept.push(buffer(MB)));
    let holder = &findings.suspects[0].holder;
    assert_eq!((holder.path.name().as_str(), holder.is_new, holder.items_added), ("kept", false, 1));
}

#[test]
fn an_earlier_suspect_is_measured_again_though_it_has_stopped_or_shrunk() {
    let (stops, shrinks) = (list([buffer(MB)]), list([buffer(MB)]));
    let script = Script::new(&[("stops", stops), ("shrinks", shrinks)]);
    let (before, _) = script.growth(|| [stops, shrinks].into_iter().for_each(|it| it.push(buffer(MB))));
    shrinks.remove_first();
    let (after, _) = script.with_setting(Some(&before), |setting| leakline_heap::growth(&script, setting));
    let growth = |key: &str| after.remeasured.iter().find(|it| it.key == key).unwrap().growth.unwrap();
    assert_eq!(growth("stops"), 0);
    assert_near(-growth("shrinks"), MB, 0.01);
}

#[test]
fn the_lists_in_a_small_dict_are_holders_of_their_own() {
    let (losses, window) = (list([buffer(MB)]), list([buffer(MB)]));
    let script = Script::new(&[("state", dict(&[("losses", losses), ("window", window)]))]);
    let (findings, _) = script.growth(|| {
        losses.push(buffer(2 * MB));
        window.push(buffer(MB));
    });
    assert_eq!(names(&findings), ["state['losses']", "state['window']"]);
}

#[test]
fn holders_come_in_the_order_of_their_growth() {
    let (small, large) = (list([buffer(MB)]), list([buffer(MB)]));
    let (findings, _) = Script::new(&[("small", small), ("large", large)]).growth(|| {
        small.push(buffer(MB));
        large.push(buffer(5 * MB));
    });
    assert_eq!(names(&findings), ["large", "small"]);
}

#[test]
fn a_list_is_known_as_a_models_attribute_and_not_by_an_alias() {
    let outputs = list([buffer(MB)]);
    let model = instance("Module", &[("encoder", instance("Module", &[("outputs", outputs)]))]);
    let (findings, _) = Script::new(&[("alias", outputs), ("model", model)]).growth(|| outputs.push(buffer(MB)));
    assert_eq!(names(&findings), ["model.encoder.outputs"]);
}

#[test]
fn a_local_variable_is_named_with_its_function() {
    let kept = list([buffer(MB)]);
    let script = Script { locals: vec![("kept", kept)], ..Script::new(&[]) };
    let (findings, _) = script.growth(|| kept.push(buffer(MB)));
    assert_eq!(names(&findings), ["kept"]);
    assert_eq!(findings.suspects[0].holder.path.to_string(), "main() -> kept");
}

#[test]
fn a_variable_whose_value_is_replaced_by_a_heavier_one_gets_a_trail() {
    let script = Script::new(&[("log", buffer(MB))]);
    let (findings, _) = script.growth(|| script.globals.set("log", buffer(3 * MB)));
    assert_eq!((names(&findings), findings.suspects[0].holder.kind), (vec!["log".to_owned()], HolderKind::Slot));
    let [Spot::Value(trail)] = findings.suspects[0].spots.as_slice() else { panic!("no trail") };
    let (key, _) = script.globals.entries().last().unwrap();
    assert_eq!(
        (trail.start, &trail.legs),
        (Start::Globals(script.globals.address()), &vec![Leg::Entry(key.address())])
    );
}

#[test]
fn a_second_holder_of_the_same_memory_is_named_and_released_too() {
    let (first, second) = (list([]), list([]));
    let keep_in_both = || {
        let item = buffer(MB);
        first.push(item);
        second.push(item);
    };
    keep_in_both();
    let (findings, plans) = Script::new(&[("first", first), ("second", second)]).growth(keep_in_both);
    assert_eq!(names(&findings), ["first"]);
    assert_eq!(findings.suspects[0].holder.also.iter().map(Path::name).collect::<Vec<_>>(), ["second"]);
    assert!(matches!(plans[0].further_releases[..], [Release::Unlink { owner, .. }] if owner == second));
}

#[test]
fn only_a_complete_census_goes_through_the_libraries() {
    let cache = dict(&[("0", buffer(MB))]);
    let file = string("/python/site-packages/tables/__init__.py");
    let library = instance("module", &[("__name__", string("tables")), ("__file__", file), ("cache", cache)]);
    let quick = Script { modules: vec![library], ..Script::new(&[]) };
    assert_eq!(names(&quick.growth(|| cache.set("1", buffer(MB))).0), [""; 0]);
    let complete = Script { complete: true, ..quick };
    assert_eq!(names(&complete.growth(|| cache.set("2", buffer(MB))).0), ["tables.cache"]);
}

#[test]
fn a_cycle_that_nothing_refers_to_is_garbage() {
    let node = instance("Node", &[("payload", buffer(2 * MB))]);
    let attributes = node.attributes().unwrap();
    attributes.set("itself", node);
    let script = Script { complete: true, unnamed: vec![node, attributes], ..Script::new(&[]) };
    let found = script.growth(|| ()).0.garbage.unwrap();
    assert_near(found.garbage.bytes, 2 * MB, 0.01);
    assert_eq!(found.attributes, ["itself"]);
}

#[test]
fn a_huge_container_is_sampled_and_does_not_hide_a_small_leak() {
    let kept = list([buffer(MB)]);
    let script = Script::new(&[("data", list(small_lists(600_000))), ("kept", kept)]);
    let (findings, _) = script.growth(|| kept.push(buffer(MB)));
    assert_eq!(names(&findings), ["kept"]);
    assert!(findings.objects < 200_000, "{}", findings.objects);
}

#[test]
fn a_huge_containers_own_growth_is_estimated_from_its_sample() {
    let kept = list(std::iter::repeat_with(|| buffer(976)).take(300_000));
    let (findings, _) = Script::new(&[("kept", kept)]).growth(|| (0..100_000).for_each(|_| kept.push(buffer(976))));
    assert_eq!((names(&findings), findings.suspects[0].holder.items_added), (vec!["kept".to_owned()], 100_000));
    assert_near(findings.suspects[0].holder.growth, 100_000 * (1024 + 8), 0.1);
}

#[test]
fn a_census_that_runs_out_of_memory_stops_and_says_so() {
    let chain = (0..200_000).fold(list([]), |inner, _| list([inner]));
    let script = Script { most_bytes: 1 << 20, ..Script::new(&[("chain", chain)]) };
    let (findings, _) = script.growth(|| ());
    assert!(findings.partial && findings.objects < 50_000, "{}", findings.objects);
    assert_eq!(names(&findings), [""; 0]);
}

#[test]
fn questions_are_answered_with_paths() {
    let item = buffer(4 * MB);
    let script = Script::new(&[("small", buffer(MB)), ("table", dict(&[("best", item)]))]);
    let paths = |question| {
        let answer = script.with_setting(None, |setting| leakline_heap::answer(&script, setting, question));
        answer.into_iter().map(|held| held.path).collect::<Vec<_>>()
    };
    assert_eq!(paths(Question::Why(item.address())), ["table['best']"]);
    let largest = paths(Question::Largest(5));
    assert!(largest.len() == 2 && largest[0].starts_with("table") && largest[1] == "small", "{largest:?}");
}
