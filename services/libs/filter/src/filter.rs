//! Applies the rules of one stage to whole texts.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;

use reins_proto::v1::{FilterAction, FilterHit, FilterStage};
use reins_telemetry::metrics::Counter;
use tokio::sync::Mutex;

use crate::classifier::Classifier;
use crate::fold::{Folded, without_open_escape};
use crate::hidden;
use crate::matcher::{Matcher, Screen};
use crate::stream::Stream;

/// What ends a rule's name in a hit when its classifier gave no verdict.
pub const UNAVAILABLE: &str = ".unavailable";

/// With more bytes times rules than this, a scan would hold up the other tasks of its thread.
const MAX_INLINE_WORK: usize = 256 << 10;

static HITS: Counter<3> = Counter::new(
    "reins_filter_hits_total",
    "Texts in which a filter rule matched.",
    ["stage", "rule", "action"],
);

#[derive(Clone)]
pub(crate) struct Rule {
    pub name: Arc<str>,
    pub action: FilterAction,
    pub test: Test,
}

#[derive(Clone)]
pub(crate) enum Test {
    Pattern(Arc<Matcher>),
    Classifier(Arc<Classifier>),
}

impl Rule {
    pub fn matcher(&self) -> Option<Arc<Matcher>> {
        match &self.test {
            Test::Pattern(matcher) => Some(matcher.clone()),
            Test::Classifier(_) => None,
        }
    }

    /// What stands in for the text that the rule removes. It is safe inside a JSON string.
    pub fn marker(&self) -> String {
        let verb = if self.action == FilterAction::Block { "BLOCKED" } else { "REDACTED" };
        format!("[{verb}:{}]", self.name)
    }
}

/// What a filter made of a text.
#[derive(Debug)]
pub struct Review<'a> {
    /// What may pass. It is borrowed if nothing changed, and only a marker if the text is blocked.
    pub text: Cow<'a, str>,
    /// Each rule that matched, once.
    pub hits: Vec<FilterHit>,
    /// The rule that blocked the text.
    pub blocked: Option<String>,
}

/// The rules for one stage and agent. Cheap to clone.
#[derive(Clone)]
pub struct Filter(Arc<Selected>);

struct Selected {
    stage: FilterStage,
    rules: Vec<Rule>,
    screen: Arc<Screen>,
    /// For each rule that has a pattern, its position in the screen.
    screened_as: Vec<Option<usize>>,
    scan_lock: ScanLock,
}

/// Held during a long scan. A tenant's filters share one, so that it takes at most one core.
pub(crate) type ScanLock = Arc<Mutex<()>>;

impl Filter {
    pub(crate) fn new(
        stage: FilterStage,
        rules: Vec<Rule>,
        screened: &[Arc<Matcher>],
        screen: Arc<Screen>,
        scan_lock: ScanLock,
    ) -> Self {
        let position = |own| screened.iter().position(|each| Arc::ptr_eq(each, &own));
        let screened_as = rules.iter().map(|rule| rule.matcher().and_then(position)).collect();
        Self(Arc::new(Selected { stage, rules, screen, screened_as, scan_lock }))
    }

    /// Applies every rule.
    pub async fn review<'a>(&self, text: &'a str) -> Review<'a> {
        self.review_all(&[text]).await.swap_remove(0)
    }

    /// Applies every rule to each text, with one request to each classifier.
    pub async fn review_all<'a>(&self, texts: &[&'a str]) -> Vec<Review<'a>> {
        let bytes: usize = texts.iter().map(|text| text.len()).sum();
        let mut reviews = if bytes.saturating_mul(self.0.rules.len()) > MAX_INLINE_WORK {
            self.scan_aside(texts).await
        } else {
            texts.iter().map(|text| self.scan(text)).collect()
        };
        self.classify(&mut reviews).await;
        reviews
    }

    /// Scans copies of the texts on another thread.
    async fn scan_aside<'a>(&self, texts: &[&'a str]) -> Vec<Review<'a>> {
        let turn = self.0.scan_lock.clone().lock_owned().await;
        let filter = self.clone();
        let copies: Vec<_> = texts.iter().map(|text| text.to_string()).collect();
        let scans = tokio::task::spawn_blocking(move || {
            // The turn lasts as long as the work, even if the caller gives up.
            let _turn = turn;
            let detach = |Review { text, hits, blocked }: Review| match text {
                Cow::Borrowed(_) => (None, hits, blocked),
                Cow::Owned(changed) => (Some(changed), hits, blocked),
            };
            copies.iter().map(|text| detach(filter.scan(text))).collect::<Vec<_>>()
        });
        let scans = scans.await.unwrap_or_else(|error| resume_unwind(error.into_panic()));
        let attach = |(&text, (changed, hits, blocked)): (&&'a str, (Option<String>, _, _))| {
            Review { text: changed.map_or(Cow::Borrowed(text), Cow::Owned), hits, blocked }
        };
        texts.iter().zip(scans).map(attach).collect()
    }

    /// Applies the detectors and patterns, in time linear in the text. On the way to a model,
    /// hidden text is removed, after the rules have seen what it says.
    pub fn scan<'a>(&self, text: &'a str) -> Review<'a> {
        let visible = match self.0.stage {
            FilterStage::Output => text.into(),
            _ => hidden::without_hidden_text(text),
        };
        let Cow::Owned(visible) = visible else { return self.scan_visible(text, Vec::new()) };
        let revealed = hidden::reveal(text);
        let Review { text, mut hits, blocked } = self.scan_visible(&revealed, Vec::new());
        HITS.inc([self.stage(), hidden::RULE, "redact"]);
        hits.push(FilterHit { rule: hidden::RULE.into(), action: FilterAction::Redact.into() });
        if blocked.is_some() {
            return Review { text: text.into_owned().into(), hits, blocked };
        }
        let Review { text, hits, blocked } = self.scan_visible(&visible, hits);
        Review { text: text.into_owned().into(), hits, blocked }
    }

    fn scan_visible<'a>(&self, text: &'a str, hits: Vec<FilterHit>) -> Review<'a> {
        let mut review = Review { text: text.into(), hits, blocked: None };
        let folded = Folded::new(text);
        let suspects = self.0.screen.suspects(&folded.text);
        let mut spans = Vec::new();
        for (rule, position) in self.0.rules.iter().zip(&self.0.screened_as) {
            let Test::Pattern(matcher) = &rule.test else { continue };
            if !position.is_some_and(|position| suspects.contains(&position)) {
                continue;
            }
            let mut found = matcher.candidates(&folded.text, 0).filter_map(|each| each.found);
            let Some(first) = found.next() else { continue };
            if rule.action == FilterAction::Redact {
                self.note(&mut review, rule);
                spans.extend([first].into_iter().chain(found).map(|span| (span, rule)));
            } else {
                self.condemn(&mut review, rule);
            }
        }
        if review.blocked.is_none() && !spans.is_empty() {
            review.text = redact(text, &folded, 0..text.len(), spans).into();
        }
        review
    }

    /// A classifier is sent the texts as the patterns left them.
    async fn classify(&self, reviews: &mut [Review<'_>]) {
        for rule in &self.0.rules {
            let Test::Classifier(classifier) = &rule.test else { continue };
            let open = |review: &&mut Review| review.blocked.is_none() && !review.text.is_empty();
            let mut open: Vec<_> = reviews.iter_mut().filter(open).collect();
            if open.is_empty() {
                return;
            }
            let texts: Vec<&str> = open.iter().map(|review| &*review.text).collect();
            match classifier.judge(self.stage(), &texts).await {
                Ok(verdicts) => {
                    let matched = open.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict);
                    matched.for_each(|(review, _)| self.condemn(review, rule));
                }
                Err(error) => {
                    tracing::warn!(rule = &*rule.name, error, "a classifier gave no verdict");
                    let action =
                        if classifier.fail_open { FilterAction::Flag } else { rule.action };
                    let name = format!("{}{UNAVAILABLE}", rule.name).into();
                    let down = Rule { name, action, test: rule.test.clone() };
                    open.iter_mut().for_each(|review| self.condemn(review, &down));
                }
            }
        }
    }

    /// Filters a text that arrives in pieces. There is no stream if a classifier may alter the
    /// text, since it must see the whole before any of it passes.
    pub fn stream(&self) -> Option<Stream> {
        let altering = self.0.rules.iter().filter(|rule| rule.action != FilterAction::Flag);
        let patterns = altering.map(|rule| Some((rule.clone(), rule.matcher()?)));
        patterns.collect::<Option<_>>().map(Stream::new)
    }

    /// For a text that was cut short, the length of the part before whatever could be the
    /// beginning of a match that a rule would remove.
    pub fn safe_prefix_len(&self, text: &str) -> usize {
        let text = without_open_escape(text);
        let folded = Folded::new(text);
        let altering = self.0.rules.iter().filter(|rule| rule.action != FilterAction::Flag);
        let open = altering
            .filter_map(|rule| rule.matcher()?.first_open(&folded.text, 0..folded.text.len()));
        open.min().map_or(text.len(), |offset| folded.start(offset))
    }

    /// Whether both are the same selection of rules, so that their texts can be classified together.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn stage(&self) -> &'static str {
        match self.0.stage {
            FilterStage::Unspecified | FilterStage::Input => "input",
            FilterStage::Output => "output",
            FilterStage::ToolResult => "tool_result",
        }
    }

    fn note(&self, review: &mut Review, rule: &Rule) {
        let hit = FilterHit { rule: rule.name.to_string(), action: rule.action.into() };
        if !review.hits.contains(&hit) {
            let action = format!("{:?}", rule.action).to_lowercase();
            HITS.inc([self.stage(), &rule.name, &action]);
            review.hits.push(hit);
        }
    }

    /// Applies a rule to the text as a whole.
    fn condemn(&self, review: &mut Review, rule: &Rule) {
        self.note(review, rule);
        if rule.action != FilterAction::Flag && review.blocked.is_none() {
            review.text = rule.marker().into();
            review.blocked = (rule.action == FilterAction::Block).then(|| rule.name.to_string());
        }
    }
}

/// Copies `part` of `original`, with a marker for each span of the folded text. Spans that overlap
/// share the marker of the first.
pub(crate) fn redact(
    original: &str,
    folded: &Folded,
    part: Range<usize>,
    mut spans: Vec<(Range<usize>, &Rule)>,
) -> String {
    spans.sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
    let mut output = String::with_capacity(part.len());
    let mut copied = part.start;
    for (span, rule) in spans {
        let span = folded.original(&span);
        if span.start >= copied {
            output.push_str(&original[copied..span.start]);
            output.push_str(&rule.marker());
        }
        copied = copied.max(span.end);
    }
    output + &original[copied.min(part.end)..part.end]
}
