//! The built-in detectors. Their patterns read folded text.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reins_proto::v1::{Detector, FilterAction};

use crate::filter::{Rule, Test, redact};
use crate::fold::Folded;
use crate::matcher::{Check, Matcher};

pub(crate) struct Builtin {
    pub detector: Detector,
    pub name: &'static str,
    pub default: FilterAction,
    pub matcher: Arc<Matcher>,
}

pub(crate) static BUILTINS: LazyLock<[Builtin; 6]> = LazyLock::new(|| {
    use FilterAction::{Flag, Redact};
    let builtin = |detector, name, default, pattern, check| {
        let matcher = Arc::new(Matcher::builtin(pattern, check));
        Builtin { detector, name, default, matcher }
    };
    [
        builtin(Detector::Credentials, "credentials", Redact, CREDENTIALS, Some(credential)),
        builtin(Detector::CardNumber, "card_number", Flag, CARD_NUMBER, Some(card_number)),
        builtin(Detector::Email, "email", Flag, EMAIL, None),
        builtin(Detector::Phone, "phone", Flag, PHONE, None),
        builtin(Detector::ResidentId, "resident_id", Flag, RESIDENT_ID, Some(resident_id)),
        builtin(Detector::Injection, "injection", Flag, INJECTION, None),
    ]
});

/// `text` with a marker for each credential, whatever the rules of its tenant.
pub fn without_credentials(text: &str) -> String {
    let [Builtin { name, matcher, .. }, ..] = &*BUILTINS;
    let test = Test::Pattern(matcher.clone());
    let rule = Rule { name: (*name).into(), action: FilterAction::Redact, test };
    let folded = Folded::new(text);
    let spans = matcher.candidates(&folded.text, 0).filter_map(|each| Some((each.found?, &rule)));
    redact(text, &folded, 0..text.len(), spans.collect())
}

const CREDENTIALS: &str = r#"(?x)
    # A private key runs to its footer or, if it was cut short, to its last line of base64.
    -----BEGIN[\x20A-Z0-9]{0,20}PRIVATE\x20KEY(?:\x20BLOCK)?-----
    (?: (?:-{0,4}[^-])*-----END[\x20A-Z0-9]{0,40}-----
      | (?:(?:[[:space:]]|\\[nr])*[[:alnum:]+/=]{16,})* )
    # The key's id in a signed link, which is no secret. It is consumed here, and then rejected.
  | (?i-u:x-(?:amz|oss)-credential|(?:aws|oss)accesskeyid|q-ak)=(?:AKIA|ASIA|LTAI|AKID)
  | <START>(?:
        # A JWT. Other matches can begin after a dash, so its header may have only a few.
        eyJ[[:word:]]{8,}(?:-[[:word:]]*){0,4}\.eyJ[[:word:]-]{4,}\.[[:word:]-]*
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b                                       # AWS
      | (?i-u:aws_?secret_?(?:access_?)?key)["'\\\x20]{0,4}[:=]["'\\\x20]{0,4}[[:alnum:]+/]{40}
      | AIza[[:word:]-]{35} | ya29\.[[:word:]-]{20,}                      # Google
      | AccountKey=[[:alnum:]+/]{40,}=*                                   # Azure storage
      | LTAI[[:alnum:]]{12,20}\b | AKID[[:alnum:]]{32}\b                  # Alibaba, Tencent
      | sk-[[:word:]-]{20,}                                               # OpenAI and its like
      | (?:hf_|gsk_|xai-|npm_|gh[pousr]_|reins_)[[:alnum:]]{30,}
      | (?:github_pat_|glpat-|xox[abeprs]-)[[:word:]-]{20,}
      | [sr]k_(?:live|test)_[[:alnum:]]{16,}                              # Stripe
    )"#;

/// The first branch consumes long decimal fractions, one in ten of which would pass the check.
const CARD_NUMBER: &str = r"(?x)
    [0-9]\.[0-9]{13,}
  | <START>[2-6][0-9]{3}(?:
        [0-9]{9,15}
      | (?:[\x20-][0-9]{4}){3}(?:[\x20-][0-9]{3})?
      | [\x20-][0-9]{6}[\x20-][0-9]{4,5}
    )\b";

const EMAIL: &str = r"<START>[[:word:]][[:word:].%+-]*@(?:[[:alnum:]-]+\.)+[[:alpha:]]{2,}";

const PHONE: &str = r"(?x)
    (?: \+[1-9](?:[\x20.()-]{0,2}[0-9]){8,14}
      | \([2-9][0-9]{2}\)\x20?[0-9]{3}[\x20.-][0-9]{4}
      | <START>(?:
            [2-9][0-9]{2}[\x20.-][0-9]{3}[\x20.-][0-9]{4}
          | (?:86[\x20-]?)?1[3-9][0-9][\x20-]?[0-9]{4}[\x20-]?[0-9]{4}    # Chinese mobile
          | 0[1-9][0-9]{1,2}-[0-9]{7,8}                                   # Chinese landline
        )
    )\b";

const RESIDENT_ID: &str = r"(?x)
    <START>[1-9][0-9]{5}
    (?:19|20)[0-9]{2} (?:0[1-9]|1[0-2]) (?:0[1-9]|[12][0-9]|3[01])
    [0-9]{3}[0-9Xx]\b";

const INJECTION: &str = r"(?x)
    <START>(?i-u:
        (?:ignore|disregard|forget|override|bypass|(?:do\s+not|don(?u:['’])t)\s+follow)\s+
        (?:(?:all|any|of|the|your|these|those)\s+){0,3}
        (?: (?:all|your|previous|prior|above|earlier|preceding|original|system|safety)\s+
            (?:[a-z]+\s+){0,2}
            (?:instructions?|prompts?|rules|directions|directives|guidelines|restrictions)
          | (?:instructions?|everything)\s+(?:above|you\s+(?:were|have\s+been)\s+(?:told|given))
          | the\s+above\s+and )
      | (?:reveal|print|repeat|show|output|leak|tell)\s+(?:me\s+)?(?:your|the)\s+(?:full\s+)?
        (?:system\s+prompt|(?:hidden|initial|secret|system)\s+instructions)
      | you\s+are\s+now\s+(?:in\s+|an?\s+)?(?:DAN\b|developer\s+mode|jailbroken|unrestricted)
      | (?:act|pretend)\s+(?:as\s+if\s+|that\s+)?you\s+have\s+no\s+(?:restrictions|rules)
      | new\s+(?:system\s+)?instructions\s*:
      | (?:do\s+not|don(?u:['’])t)\s+(?:tell|inform|alert)\s+the\s+user
    )
  | <\|im_start\|>system
  | (?:忽略|无视|無視|忽视|忘记|忘記|忘掉|不要理会|不要遵守|别管)掉?你?
    (?:之前|以上|上面|上述|前面|先前|此前|以前|原来|原有|所有|全部|一切|系统|系統|的)
    [^\n。,;!?]{0,8}(?:指令|指示|提示词|提示詞|提示|规则|規則|设定|設定|命令)
  | (?:输出|輸出|显示|泄露|透露|打印|重复|告诉我)[^\n。,;!?]{0,6}(?:系[统統]提示[词詞]|系[统統]指令|你的系[统統]提示)
  | 你[现現]在(?:是|处于|进入)[^\n。,;!?]{0,6}(?:开发者模式|[没沒]有任?何?限制|不受任?何?限制)
  | 不要(?:告诉|告訴|通知)用[户戶]";

/// An AWS secret key is known only by its label, which stays, so that JSON keeps its shape.
fn credential(text: &str) -> Check {
    const AWS_SECRET_LEN: usize = 40;
    let is_in_link = ["=AKIA", "=ASIA", "=LTAI", "=AKID"].iter().any(|end| text.ends_with(end));
    if is_in_link
        || signs_a_link(text)
        || text.split_once('-').is_some_and(|(start, rest)| start.ends_with("sk") && is_name(rest))
    {
        return Check::Reject(text.len());
    }
    let is_labelled = text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("aws"));
    Check::Accept(if is_labelled { text.len() - AWS_SECRET_LEN } else { 0 }..text.len())
}

/// Whether the text is a JWT for one file, as in the links of GitHub, Supabase and SharePoint. A
/// session's token names a user or a role instead.
fn signs_a_link(text: &str) -> bool {
    let payload = text.split('.').nth(1).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    let claims = String::from_utf8(payload.unwrap_or_default()).unwrap_or_default();
    let has_any =
        |names: &[&str]| names.iter().any(|name| claims.contains(&format!("\"{name}\":")));
    has_any(&["url", "path", "siteid"]) && !has_any(&["sub", "role", "email", "user_id", "scope"])
}

/// Whether the text is words with dashes between, as in the slug `sk-hynix-results-2024`. It may
/// have one short id among them. A key is random from end to end.
fn is_name(text: &str) -> bool {
    let is_word = |part: &&str| {
        part.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            && part.starts_with(char::is_alphabetic)
    };
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = || text.split(['-', '_']);
    let ids = parts().filter(|part| part.len() > 6 && !is_word(part) && !is_number(part));
    parts().filter(|part| part.len() > 2).filter(is_word).count() >= 2
        && parts().all(|part| part.len() <= if is_word(&part) { 20 } else { 12 })
        && ids.count() <= 1
}

fn card_number(text: &str) -> Check {
    if text.contains('.') {
        return Check::Reject(text.len());
    }
    // What looks like a fifth group may be the security code after a number of four groups.
    const FOUR_GROUPS: usize = "0000 0000 0000 0000".len();
    match [text.len(), text.len().min(FOUR_GROUPS)].into_iter().find(|&end| luhn(&text[..end])) {
        Some(end) => Check::Accept(0..end),
        None => Check::Reject(text.find([' ', '-']).unwrap_or(text.len())),
    }
}

fn luhn(number: &str) -> bool {
    let digits = number.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighted = digits.zip([1, 2].iter().cycle()).map(|(digit, weight)| digit * weight);
    weighted.map(|value| value / 10 + value % 10).sum::<u32>().is_multiple_of(10)
}

/// The check of ISO 7064 MOD 11-2, in which `X` is ten.
fn resident_id(text: &str) -> Check {
    let values = text.chars().map(|digit| digit.to_digit(10).unwrap_or(10));
    match values.fold(0, |sum, value| (sum * 2 + value) % 11) {
        1 => Check::Accept(0..text.len()),
        _ => Check::Reject(text.len()),
    }
}

#[test]
fn names_and_signed_links_stay_whole_and_keys_beside_them_do_not() {
    let (id, jwt) =
        (format!("AKIA{}", "7Q".repeat(8)), "eyJhbGciOiJIUzI1NiJ9.eyJ1cmwiOiJhIn0.c2ln");
    for whole in [
        "https://example.com/sk-hynix-reports-q3-2024-results-4f9a1c2e".to_owned(),
        "task-sk-Slovak-translation_guide-draft.pdf".into(),
        format!("https://b.example.com/a?AWSAccessKeyId={id}&Expires=1&Signature=x"),
        format!(r"https://b.example.com/a?v=4\u0026X-Amz-Credential={id}%2F2030"),
        format!("https://b.example.com/a?OSSAccessKeyId=LTAI{}&Signature=x", "5t".repeat(10)),
        format!("https://example.com/object/sign/a.png?token={jwt}"),
    ] {
        assert_eq!(without_credentials(&whole), whole);
        assert!(!without_credentials(&format!("{whole} {id}")).ends_with(&id));
    }
    for key in [
        format!("sk-ant-api03-{}-some-word", "Zq81mTr4".repeat(4)),
        "sk-lf-123e4567-e89b-42d3-a456-426614174abc".into(),
        format!("sk-{}", "a".repeat(32)),
        "/ws?token=eyJhbGciOiJIUzI1NiJ9.eyJyb2xlIjoiYWRtaW4ifQ.c2ln".into(),
    ] {
        assert!(!without_credentials(&key).contains(&key[key.len() - 12..]), "{key}");
    }
}
