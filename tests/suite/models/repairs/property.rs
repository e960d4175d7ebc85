//! A server refuses a random feature of the history, in words that nobody has seen before.

use super::*;

/// The most tries that one prompt may take: the request, its repeat, six guesses, and a compaction.
const MAX_TRIES: usize = 9;
const MAX_BYTES: usize = 30_000;
const ODD_WIDTH: u32 = 13;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Feature {
    Reasoning,
    AnyImage,
    WideImage,
    DamagedImage,
    OddImage,
    ThirdImage,
    ReasoningOrImage,
    Length,
}

const FEATURES: [Feature; 8] = [
    Feature::Reasoning,
    Feature::AnyImage,
    Feature::WideImage,
    Feature::DamagedImage,
    Feature::OddImage,
    Feature::ThirdImage,
    Feature::ReasoningOrImage,
    Feature::Length,
];

impl Feature {
    fn is_in(self, body: &Value) -> bool {
        let widths = image_widths(body);
        match self {
            Self::Reasoning => has_reasoning(body),
            Self::AnyImage => !widths.is_empty(),
            Self::WideImage => widths.iter().any(|width| *width > 2000),
            Self::DamagedImage => widths.contains(&0),
            Self::OddImage => widths.contains(&ODD_WIDTH),
            Self::ThirdImage => widths.len() > 2,
            Self::ReasoningOrImage => has_reasoning(body) || !widths.is_empty(),
            Self::Length => body.to_string().len() > MAX_BYTES,
        }
    }
}

/// Prompts that have every feature, in a random order.
fn prompts(random: &mut fastrand::Rng) -> Vec<Message> {
    let mut prompts =
        vec![with_image(2), with_image(3000), with_image(ODD_WIDTH), with_damaged_image()];
    prompts.extend(["a ", "b "].map(|word| Message::user(word.repeat(MAX_BYTES * 3 / 10))));
    random.shuffle(&mut prompts);
    prompts
}

#[tokio::test]
async fn every_run_completes_in_a_few_tries_and_later_prompts_need_one() {
    for seed in 0..48 {
        let mut random = fastrand::Rng::with_seed(seed);
        let feature = FEATURES[seed as usize % FEATURES.len()];
        let words = format!("Fault {}.", random.u64(..));
        let status = if random.bool() { 400 } else { 422 };
        let server = refusing(move |body| feature.is_in(body).then(|| error_reply(status, &words)));
        let agent = match seed % 3 {
            0 => agent_on(server.openai()),
            1 => agent_on(server.openai().responses()),
            _ => agent_on(server.anthropic()),
        };
        let session = agent.build().unwrap().spawn();
        let case = format!("seed {seed}, {feature:?}");

        let prompts = prompts(&mut random);
        let mut warnings = String::new();
        for message in &prompts {
            let prompted = prompt(&server, &session, message.clone()).await;
            assert!(prompted.end.is_ok(), "{case}: {:?}", prompted.end);
            assert!(prompted.tries.len() <= MAX_TRIES, "{case}: {}", prompted.tries.len());
            warnings += &prompted.warnings();
        }
        assert!(warnings.contains("refused a request"), "{case}: {warnings}");

        for _ in 0..2 {
            let later = prompt(&server, &session, "More.").await;
            assert_eq!((later.tries.len(), later.end.is_ok()), (1, true), "{case}");
            if feature == Feature::Reasoning {
                assert_eq!(image_widths(later.accepted()).len(), 4, "{case}");
            }
        }

        let transcript = session.transcript().await.unwrap();
        assert!(prompts.iter().all(|message| transcript.contains(message)), "{case}");
        assert_eq!(json!(transcript).to_string().matches(SEAL).count(), 8, "{case}");
    }
}
