use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;

use super::candidates::BYTES_BEFORE_SIEVE;
use super::spelling::{LINE_ENDS, escapes};
use super::{Scrubber, Withheld};

fn scrubber_of(value: &str) -> Scrubber {
    let mut scrubber = Scrubber::default();
    scrubber.add(&value.into(), "HIDDEN");
    scrubber
}

fn scrubbed(scrubber: &Scrubber, text: &str) -> String {
    String::from_utf8(scrubber.scrub(text.as_bytes()).into_owned()).unwrap()
}

fn streamed(scrubber: &Scrubber, text: &str, piece_size: usize) -> String {
    let mut withheld = Withheld::default();
    let mut passed = Vec::new();
    for piece in text.as_bytes().chunks(piece_size) {
        passed.extend_from_slice(&scrubber.scrub_piece(&mut withheld, piece));
    }
    passed.extend(scrubber.finish(withheld));
    String::from_utf8(passed).unwrap()
}

#[test]
fn a_value_is_found_however_an_encoder_has_escaped_it() {
    let scrubber = scrubber_of("k+y/\"é &%25");
    for echo in [
        "k+y/\"é &%25",
        "k%2By%2F%22%C3%A9%20%26%2525",
        "k%2by/%22%c3%a9+%26%2525",
        "k%252By%252F%2522%25C3%25A9%2520%2526%252525",
        r#"k+y\/\"\u00e9 \u0026%25"#,
        r#"\u006B\u002By/\u0022\u00E9 &%25"#,
        r#"k+y\\\/\\\"\\u00e9 &%25"#,
        "k+y&#x2F;&quot;é &amp;%25",
    ] {
        assert_eq!(scrubbed(&scrubber, &format!("<{echo}>")), "<HIDDEN>", "{echo}");
    }
}

#[test]
fn a_value_is_found_inside_basic_whatever_the_length_of_the_user() {
    let scrubber = scrubber_of("hunter22hunter");
    for user in ["", "a", "ab", "abc"] {
        let login = STANDARD.encode(format!("{user}:hunter22hunter"));
        let shown = scrubbed(&scrubber, &login);
        let left = shown.replace("HIDDEN", "").trim_end_matches('=').len();
        assert!(shown.contains("HIDDEN"), "{login} became {shown}");
        assert!(left <= 7, "{login} became {shown}");
    }
}

#[test]
fn the_secret_part_of_a_whole_header_is_found_alone() {
    let basic = format!("Basic {}", STANDARD.encode("someone:hunter22"));
    for value in ["Bearer hunter22", "someone:hunter22", &basic] {
        assert_eq!(scrubbed(&scrubber_of(value), "someone sent hunter22"), "someone sent HIDDEN");
    }
}

#[test]
fn a_value_is_found_wrapped_in_hex_and_cut_short() {
    let scrubber = scrubber_of("q7Rk2mXw9TbL4vZc8NdH\"sJf");
    for echo in [
        "cTdSazJtWHc5VGJM\nNHZaYzhOZEgic0pm",
        r"c\r\nTdSazJtWHc5VGJMNHZaYzhOZEgic0pm",
        "7137526b326d58773954624c34765a63384e644822734a66",
        r"q7Rk2mXw9TbL4vZc8NdH\&quot;sJf",
        "q7Rk2mXw9TbL4vZc8Nd",
    ] {
        for size in [1, 7, 100] {
            assert_eq!(streamed(&scrubber, &format!("<{echo}...>"), size), "<HIDDEN...>", "{echo}");
        }
    }
    assert_eq!(scrubbed(&scrubber, "q7Rk2mXw9TbL..."), "q7Rk2mXw9TbL...");
}

#[test]
fn a_key_that_is_the_user_of_a_login_is_found_alone() {
    let key = "q7Rk2mXw9TbL4vZc8NdH";
    assert_eq!(scrubbed(&scrubber_of(&format!("{key}:X")), key), "HIDDEN");
}

#[test]
fn a_plain_word_or_number_is_found_only_where_it_stands_alone() {
    for (value, innocent) in [
        ("postgres", r#"{"name": "postgres_drop", "or": "drop_postgres"}"#),
        ("123456", r#"{"ts": 17123456}"#),
    ] {
        let scrubber = scrubber_of(value);
        assert_eq!(scrubbed(&scrubber, innocent), innocent);
        for place in ["@", "the password @.", "password%3D@&", r"a password\n@"] {
            let text = place.replace('@', value);
            assert!(
                (1..9).all(|size| streamed(&scrubber, &text, size) == place.replace('@', "HIDDEN"))
            );
        }
    }
}

#[test]
fn a_complete_event_is_never_held_back() {
    let scrubber = scrubber_of("data-token");
    let event = b"data: data-tok\n\n";
    assert_eq!(*scrubber.scrub_piece(&mut Withheld::default(), event), *event);
}

#[test]
fn a_rotated_value_is_still_taken_out_for_a_while() {
    let mut scrubber = Scrubber::default();
    for value in ["first-value", "second-value", "third-value", "fourth-value"] {
        scrubber.add(&value.into(), "HIDDEN");
    }
    assert_eq!(
        scrubbed(&scrubber, "first-value second-value fourth-value"),
        "first-value HIDDEN HIDDEN"
    );
}

#[test]
fn a_value_too_short_to_tell_from_text_is_left() {
    assert_eq!(scrubbed(&scrubber_of("test"), "the latest"), "the latest");
}

#[test]
fn near_misses_without_end_are_taken_out_and_not_compared_again() {
    let scrubber = scrubber_of(&format!("{}b", "a".repeat(4000)));
    assert!(scrubbed(&scrubber, &"a".repeat(1 << 20)).contains("HIDDENHIDDEN"));
}

#[test]
fn a_quote_is_cut_only_after_it_is_scrubbed() {
    let quote =
        scrubber_of("hunter22hunter22").quote(&format!("{}hunter22hunter22", " ".repeat(2040)));
    assert_eq!(quote.trim_start(), "HIDDEN");
}

proptest! {
    #![proptest_config(testkit::seeded(500))]

    #[test]
    fn a_stream_gives_the_same_as_a_whole_text_wherever_it_is_cut(
        value in "[a-c%\\\\/+é\"]{6,12}",
        filler in "[a-c%\\\\u0 ]{0,8}",
        piece_size in 1..9_usize,
    ) {
        let scrubber = scrubber_of(&value);
        let json = serde_json::to_string(&value).unwrap();
        let percent: String = value.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let text = [&value, &json, &percent, ""].join(&format!("|{filler}|"));
        let whole = scrubbed(&scrubber, &text);
        prop_assert!(whole.matches("HIDDEN").count() >= 3, "{}", whole);
        prop_assert_eq!(streamed(&scrubber, &text, piece_size), whole);
    }

    #[test]
    fn the_sieve_misses_no_value_wherever_it_starts_and_however_it_is_spelled(
        value in "[A-Z][a-z0-9 %/+&é\"€]{5,30}",
        choices in prop::collection::vec(any::<(u8, u8)>(), 31),
        offset in 0..40_usize,
        piece_size in 1..100_usize,
    ) {
        let mut echo = String::new();
        for (c, (spelling, mark)) in value.chars().zip(choices) {
            let line_end = LINE_ENDS.get(usize::from(mark / 8)).filter(|_| !echo.is_empty());
            echo.extend(line_end.and_then(|bytes| str::from_utf8(bytes).ok()));
            match escapes(c).get(usize::from(spelling % 16)) {
                Some(escape) if mark % 2 == 0 => echo.push_str(&escape.to_uppercase()),
                Some(escape) => echo.push_str(escape),
                None => echo.push(c),
            }
        }
        let scrubber = scrubber_of(&value);
        let text = format!("{0}{echo}{0}", "~".repeat(offset));
        let expected = scrubbed(&scrubber, &text);
        prop_assert!(expected.contains("HIDDEN"), "{}", expected);

        scrubber.candidates.expect(scrubber.forms().map(|(form, _)| form), BYTES_BEFORE_SIEVE);
        prop_assert_eq!(&scrubbed(&scrubber, &text), &expected);
        prop_assert_eq!(streamed(&scrubber, &text, piece_size), expected);
    }
}
