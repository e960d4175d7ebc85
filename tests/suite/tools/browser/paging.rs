//! Reading a long page a part at a time.

use haltable_tools::browser::{Browser, Element, FakeBrowser, Observation, Policy};
use serde_json::json;

use super::{Surfer, code, visit};
use crate::support::assert_has;

#[tokio::test]
async fn the_pages_of_a_long_result_hold_all_of_it_once() {
    let mut whole =
        Observation::new((0..3000).map(|n| format!("Line \"{n}\" é\n")).collect::<String>());
    whole.elements.extend((0..1000).map(|n| Element::new(&format!("#a{n:04}"), "link", "More")));
    whole.elements.push(Element::new("#search", "text", "Search"));
    let driver = FakeBrowser::new().page("https://a.test/", whole.clone());
    let surfer =
        Surfer::new(&Browser::new(driver, Policy::builder().allow("a.test").build().unwrap()));
    surfer.ok(visit("https://a.test/")).await;

    let mut read = Observation::default();
    for number in 1.. {
        let result = surfer.call(json!({"action": "page_inspect", "page": number})).await;
        if result.data["status"] != "truncated" {
            assert_eq!(code(&result), "invalid_request");
            assert_has(&result.output, &format!("The last one is page {}.", number - 1));
            break;
        }
        assert!(result.data["value"].to_string().len() <= 16 << 10);
        let page: Observation = serde_json::from_value(result.data["value"].clone()).unwrap();
        assert_has(&page.notes[0], &format!("This is page {number} of"));
        assert!(page.elements.is_sorted_by_key(|element| &element.selector));
        // The links do not push the field off the first page.
        assert_eq!(page.elements.iter().any(|element| element.kind == "text"), number == 1);
        read.text += &page.text;
        read.elements.extend(page.elements);
    }
    read.elements.sort_by(|a, b| a.selector.cmp(&b.selector));
    assert_eq!(read, whole);
}
