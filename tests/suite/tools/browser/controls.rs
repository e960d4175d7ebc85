//! Controls in shadow trees and frames, those with ARIA roles, and the keyboard.

use haltable::{CallStatus, ExecuteContext};
use haltable_tools::browser::{Browser, Chromium};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Surfer, allowing, click, code, set, visit};
use crate::support::{assert_has, site::Site};

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn controls_in_shadow_trees_are_listed_in_page_order_and_can_be_used() {
    let page = r#"<x-box><a href=/ slot=last>Last</a><b>Slotted</b></x-box><div id=shut></div><script>
        const mark = 'onclick="this.append(`!`)"';
        const box = document.querySelector('x-box').attachShadow({mode: 'open'});
        box.innerHTML = `<button ${mark}><slot></slot></button><p></p><slot name=last></slot>`;
        box.querySelector('p').attachShadow({mode: 'open'}).innerHTML = '<input id=mail placeholder=Mail>';
        shut.attachShadow({mode: 'closed'}).innerHTML = `<button ${mark}>Closed</button>`;
    </script>"#;
    let surfer = Surfer::at(&Site::new([("/", page)])).await;
    let labels: Vec<_> = surfer.elements().await.into_iter().map(|it| it.label).collect();
    assert_eq!(labels, ["Slotted", "Mail", "Last", "Closed"]);

    for label in ["Slotted", "Closed"] {
        surfer.ok(click(&surfer.selector_of(label).await)).await;
    }
    assert_eq!(surfer.text().await, "Slotted!\nLast\nClosed!");
    surfer.ok(set("#mail", "ann@a.test")).await;
    let found = surfer.ok(json!({"action": "ui_inspect", "text_content": "mail"})).await;
    assert_eq!(found["elements"][0]["selector"], "x-box >>> p >>> #mail");
    assert_eq!(found["elements"][0]["value"], "ann@a.test");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn controls_in_frames_of_any_allowed_origin_are_listed_and_can_be_used() {
    let form = r#"<p>Pay</p><div style=height:900px></div>
        <iframe srcdoc="<button onclick=this.append(`!`)>Deep</button>"></iframe>
        <form action=/paid><input name=card placeholder=Card><button>Send</button></form>"#;
    let bank = Site::new([("/", form), ("/paid", "<pre>{request}</pre>")]);
    let refused = Site::new([("/", "Unseen")]);
    // Another site runs in another process, which another port alone does not.
    let bank_host = bank.host.replace("127.0.0.1", "localhost");
    let page = format!(
        "<a href=/>First</a><div style=height:2000px></div><iframe id=bank title=Bank src=http://{bank_host}/></iframe>
        <iframe title=Refused src={}></iframe><p><a href=/>Last</a>",
        refused.url("/")
    );
    let site = Site::new([("/", &*page)]);
    let policy = allowing(&[&site]).allow(bank_host).build().unwrap();
    let surfer = Surfer::new(&Browser::new(Chromium::new(), policy));
    surfer.ok(visit(&site.url("/"))).await;

    let labels: Vec<_> = surfer.elements().await.into_iter().map(|it| it.label).collect();
    assert_eq!(labels, ["First", "Bank", "", "Deep", "Card", "Send", "Refused", "Last"]);
    surfer.ok(click(&surfer.selector_of("Deep").await)).await;
    assert_eq!(surfer.text().await, "First\nPay\nDeep!\nSend\nLast");

    // Nothing is typed into another origin unless the selector names its frame.
    assert_eq!(code(&surfer.call(set("[name=card]", "1")).await), "element_not_found");
    surfer.ok(set("#bank >>> [name=card]", "4242")).await;
    surfer.ok(click(&surfer.selector_of("Send").await)).await;
    assert_has(&surfer.text().await, "GET /paid?card=4242 ");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_control_has_its_role_its_value_and_its_state() {
    let page = r#"<div id=wifi role=switch aria-checked=false onclick="ariaChecked = true">Wifi</div>
        <div role=checkbox aria-checked=mixed aria-labelledby=all></div><p id=all>All</p>
        <input type=checkbox id=some aria-label=Some><script>some.indeterminate = true</script>
        <a href=#a role=tab aria-selected=true>Tab</a><button aria-pressed=true>Bold</button>
        <div role=combobox aria-expanded=false aria-label=Size>Small</div>
        <div aria-disabled=true><div id=cut role=menuitem>Cut</div></div>
        <div role=treeitem aria-expanded=true>Root<div role=group><div role=treeitem>Leaf</div></div></div>
        <details><summary>More</summary><button>Folded</button></details>
        <div contenteditable aria-label=Body>Draft</div><input readonly required value=7 title=Id>
        <div id=level role=slider tabindex=0 aria-valuenow=2 aria-label=Level
            onkeydown="ariaValueNow -= {ArrowLeft: 1, ArrowRight: -1}[event.key] ?? 0">-</div>"#;
    let surfer = Surfer::at(&Site::new([("/", page)])).await;
    surfer.ok(click("#wifi")).await;
    surfer.ok(set("#level", "5")).await;
    assert_has(&surfer.call(click("#cut")).await.output, "is disabled");

    let listed: Vec<_> = (surfer.elements().await.iter())
        .map(|it| {
            format!(
                "{}|{}|{}|{}",
                it.kind,
                it.label,
                it.value.rsplit('#').next().unwrap(),
                it.state
            )
        })
        .collect();
    let expected = [
        "switch|Wifi|checked|",
        "checkbox|All|mixed|",
        "checkbox|Some|mixed|",
        "tab|Tab|a|selected",
        "button|Bold||pressed",
        "combobox|Size|Small|collapsed",
        "menuitem|Cut||disabled",
        "treeitem|Root||expanded",
        "treeitem|Leaf||",
        "summary|More||collapsed",
        "textbox|Body|Draft|",
        "text|Id|7|readonly, required",
        "slider|Level|5|",
    ];
    assert_eq!(listed, expected);
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn typing_sends_keys_and_only_a_pressed_enter_submits() {
    let page = r#"<form action=/sent><input name=q value=old></form>
        <textarea onkeydown="if (event.key == 'Enter') location = '/chat'">old</textarea>
        <div contenteditable>old</div><input type=number value=1><input id=short maxlength=2><p id=log></p>
        <script>for (const type of ['keydown', 'input', 'keyup']) document.forms[0].addEventListener(type,
            event => event.isTrusted && log.append(`${type}:${event.key ?? event.data}:${event.keyCode ?? ''} `))
        </script>"#;
    let site = Site::new([("/", page), ("/sent", "<pre>{request}</pre>")]);
    let surfer = Surfer::at(&site).await;
    surfer.ok(set("[name=q]", "Aé😀\n")).await;
    let keys =
        "keydown:A:65 input:A: keyup:A:65 keydown:é:0 input:é: keyup:é:0 keydown:😀:0 input:😀:";
    assert_has(&surfer.text().await, keys);

    surfer.ok(set("textarea", "a\n\tb")).await;
    surfer.ok(set("div", "new\nlines")).await;
    surfer.ok(set("[type=number]", "-1.5")).await;
    assert_has(&surfer.notes(set("#short", "abc")).await, "The field now holds: ab");
    let values: Vec<_> = surfer.elements().await.into_iter().map(|it| it.value).collect();
    assert_eq!(values, ["Aé😀", "a b", "new lines", "-1.5", "ab"]);

    let press = |key| json!({"action": "key_press", "key": key, "selector": "[name=q]"});
    assert_has(&surfer.call(press("Control+v")).await.output, "There is no key");
    surfer.ok(press("Enter")).await;
    assert_has(&surfer.text().await, "GET /sent?q=A%C3%A9%F0%9F%98%80 ");
}

#[tokio::test]
#[cfg_attr(not(service = "chromium"), ignore = "needs Chromium")]
async fn a_long_text_arrives_whole_and_a_cancel_stops_typing() {
    let page = r#"<textarea onkeyup="out.innerText = value.length">old</textarea><p id=out></p>
        <input onkeydown="const key = new XMLHttpRequest; key.open('GET', '/key?' + value, false); key.send()">"#;
    let site = Site::new([("/", page)]);
    let surfer = Surfer::at(&site).await;
    surfer.ok(set("textarea", &"One line.\n".repeat(5000))).await;
    assert_eq!(surfer.text().await, "50000");

    let token = CancellationToken::new();
    let cx = ExecuteContext::default().with_token(&token);
    let cancel = async {
        site.wait_for_request("/key?aa").await;
        token.cancel();
    };
    let (result, ()) = tokio::join!(surfer.call_with(set("input", &"a".repeat(300)), &cx), cancel);
    assert_eq!(result.status, CallStatus::Cancelled);
    assert!(site.requests().len() < 300);
}
