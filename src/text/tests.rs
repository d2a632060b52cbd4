//! Texts and queries as people type them. The samples were written by a language model.

use super::*;

fn assert_finds(query: &str, text: &str, expected: bool) {
    let needle = Query::new(query);
    assert_eq!(needle.is_in(text), expected, "{query:?} in {text:?}");
    let stored = Folded::new(text).terms();
    let is_stored = |term: &Term| {
        let has =
            |text: &str| stored.iter().any(|one| one == text || term.is_prefix && one.starts_with(text));
        term.either().into_iter().any(has)
    };
    let terms = needle.terms();
    assert!(
        !expected || !terms.is_empty() && terms.iter().all(is_stored),
        "the terms of {query:?} in {text:?}"
    );
    assert!(
        stored.iter().all(|term| term.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()))
    );
}

#[test]
fn the_stored_terms_never_change() {
    let terms = |text: &str| Vec::from_iter(Folded::new(text).terms()).join(" ");
    assert_eq!(terms("Café, café я 北京!"), "zr4eac zr5317 zr53174eac zw44f zwcafe");
    assert_eq!(terms("it's ❤\u{FE0F}"), "zr2764 zwits zws");
    assert_eq!(terms(&"x".repeat(99)).len(), 24);
}

#[test]
fn the_most_used_languages_are_found_as_people_type_them() {
    // A text, the queries that find it, and one that does not.
    for (text, queries, miss) in [
        ("I don’t know the ﬁnal café", "don't|dont|FINAL|cafe|don", "inal"),
        ("我们明天去北京开会，新iPhone１５", "北京|京|iphone15|明天 开会", "京北"),
        ("我哋聽日去香港", "香港|哋", "北京"),
        ("मैं ज़रूर आऊँगा, १२ बजे", "जरूर|\u{95B}रूर|आऊंगा|12", "जरार"),
        ("¿Mañana en Córdoba?", "manana|CORDOBA|man\u{303}ana", "doba"),
        ("L’œuvre d'Émile à Noël", "oeuvre|l'oeuvre|emile|noel", "vre"),
        ("وصل أحمد إلى المدرسة مَعَ مصطفى ٢٠٢٤", "احمد|الى|المدرسه|مع|مصطفي|2024|أحـــمد", "محمد"),
        ("আমি হঠাৎ বাড়ি যাব ২০২৪", "বা\u{9DC}ি|হঠাত্\u{200D}|2024", "গাড়ি"),
        ("A informação está em São Paulo", "informacao|sao|ESTÁ", "formação"),
        ("Ёлка стои\u{301}т в Москве", "елка|стоит|МОСКВ", "осква"),
        ("یہ کتاب اچھی ہے ۱۲", "كتاب|اچہی|يه|12", "قلم"),
        ("Anak-anak pergi ke sekolah", "anak|SEKOLAH", "kolah"),
        ("Die Kranken\u{AD}kasse in der Straße, Müller", "Krankenkasse|kasse|STRASSE|muller", "rasse"),
        ("明日はガス会社でコーヒー", "ｶﾞｽ|会社|コーヒー|カ\u{3099}ス", "カス"),
        ("Wetin dey happen, abeg", "wetin|ABEG", "beg"),
        ("मी दुसऱ्या दिवशी येईन", "दुसर्\u{200D}या|दिवशी", "रात्री"),
        ("నేను హైదరాబాద్\u{200C}లో ఉన్నాను", "హైదరాబాద్లో|హైదరాబాద్|నేను", "చెన్నై"),
        ("İstanbul'da ışık söndü", "istanbul|ISTANBUL|isik|IŞIK|sondu|istanbulda", "tanbul"),
        ("நான் கோவை போகிறேன்", "க\u{BC7}\u{BBE}வை|நான்", "காவை"),
        ("Tôi đến Đà Nẵng, hoà bình", "da nang|den|hòa|Na\u{306}\u{303}ng", "ang"),
        ("Nasa Parañaque ako't masayá", "paranaque|masaya|ako", "saya"),
        ("서울에서 만나요 ㅋㅋㅠㅠ", "서울|\u{1109}\u{1165}\u{110B}\u{116E}\u{11AF}|ㅋㅋ|ㅠㅠ", "서우"),
        ("من می\u{200C}خواهم کتاب ۱۴۰۳ را", "میخواهم|مي خواهم|خواهم|كتاب|1403|١٤٠٣", "واهم"),
        ("Ɗan ƙasa da ʼyaʼya", "dan|kasa|'ya'ya|yaya", "asa"),
        ("Ng'ombe wako shambani", "ngombe|ng’ombe|shamba", "bani"),
        ("Aku arep nèng Yogyakarta", "neng|yogya", "karta"),
        ("Perché l'università è chiusa", "perche'|universita", "versita"),
        ("ਮੈਂ ਜ਼ਰੂਰ ਪੰਜਾਬ ਜਾਵਾਂਗਾ", "ਜਰੂਰ|\u{A5B}ਰੂਰ|ਪੰਜਾਬ", "ਦਿੱਲੀ"),
        ("હું અમદાવાદમાં છું ૧૦", "અમદાવાદ|10", "સુરત"),
        ("ขอน้ำแข็งหน่อย ๕ แก้ว", "น้ำ|น\u{E4D}\u{E49}า|เเข็ง|5", "น่ำ"),
        ("ನಾನು ಬೆಂಗಳೂರಿನಲ್ಲಿ ಇದ್ದೇನೆ", "ಬೆಂಗಳೂರ|ನಾನು", "ಮೈಸೂರು"),
        ("ሰላም፡አዲስ፡አበባ።", "አዲስ|አበባ", "ዲስ"),
        ("Żółć w Łodzi", "zolc|lodz", "odzi"),
        ("Пʼять об’єктів", "п'ять|обєкт", "шість"),
        ("ΟΔΟΣ Αθηνάς", "οδοσ|οδός|αθηνας", "δος"),
        ("שָׁלוֹם מצה\"ל", "שלום|מצה\"ל", "לום"),
        ("မြန်မာစကား", "မြန်မာ|စကား", "ရန်ကုန်"),
    ] {
        queries.split('|').for_each(|query| assert_finds(query, text, true));
        assert_finds(text, text, true);
        assert_finds(miss, text, false);
    }
}

#[test]
fn every_emoji_is_found_with_or_without_its_selectors() {
    for emoji in emojis::iter().flat_map(|emoji| emoji.skin_tones().into_iter().flatten().chain([emoji])) {
        let (whole, bare) = (emoji.as_str(), emoji.as_str().replace('\u{FE0F}', ""));
        assert_finds(whole, &format!("well done{bare}!"), true);
        assert_finds(&bare, &format!("{whole}{whole}ok"), true);
        assert_finds(whole, "well done 1 # tm 祝", false);
        assert!(same_reaction(whole, &bare));
    }
    assert_finds("👍", "ok👍🏽", true);
    assert_finds("👩\u{200D}💻", "👩🏽\u{200D}💻", true);
    assert_finds("👍🏽", "👍🏿 👋🏽", false);
    assert_finds("🇩🇪", "🇦🇩🇪🇸", false);
    assert!(!same_reaction("👍", "👍🏽"));
}

#[test]
fn a_quoted_phrase_matches_exactly() {
    for (query, text, expected) in [
        ("\"192.0.2.1\"", "ping 192.0.2.1.", true),
        ("\"192.0.2.1\"", "ping 192.0.2.77 or 1", false),
        ("\"192.0.2.1\"", "ping 192.0.2.10", false),
        ("“creme brulee” now", "Now: CRÈME\n brûlée", true),
        ("«creme brulee»", "brûlée crème", false),
        ("\"a a\"", "aa a a", true),
        ("\"ann\"", "Ann's", true),
        ("\"ann\"", "Anna", false),
        ("\"北京\"", "去北京吧", true),
        ("服务器“192.0.2.1”", "服务器 192.0.2.77 1", false),
        ("\"ann", "Anna", true),
        ("5\" by 7\"", "7 by 5", true),
    ] {
        assert_finds(query, text, expected);
    }
}

#[test]
fn a_word_with_a_joint_is_found_joined_or_apart() {
    for (query, apart) in
        [("O'Brien", "O Brien"), ("می\u{200C}خواهم", "می خواهم"), ("کتاب\u{200C}ها", "کتاب ها")]
    {
        assert_finds(query, apart, true);
        assert_finds(query, &apart.replace(' ', ""), true);
        assert_finds(query, apart.split(' ').next().unwrap(), false);
    }
}

#[test]
fn a_word_that_is_longer_than_its_term_is_still_told_apart() {
    let long = "Donaudampfschifffahrtsgesellschaft";
    assert_finds(long, &format!("{long}skapitän"), true);
    assert_finds(&format!("{long}x"), long, false);
}

#[test]
fn usernames_that_look_alike_share_a_skeleton() {
    let is_refused =
        |taken: &str, new: &str| lookalike_keys(new).iter().any(|key| lookalike_keys(taken).contains(key));
    for (taken, new) in [
        ("casey", "casey\u{200B}"),
        ("casey", "c\u{430}sey"),
        ("c\u{430}sey", "CASEY"),
        ("casey", "ca\u{AD}sey\u{3164}"),
        ("tom", "\u{422}\u{41E}\u{41C}"),
        ("bill", "biII"),
        ("ipek", "İpek"),
        ("Максим", "M\u{430}ксим"),
        ("علي", "علی"),
    ] {
        assert!(is_refused(taken, new) && is_refused(new, taken), "{new}");
    }
    for (taken, new) in [("jose", "josé"), ("ann", "anna"), ("ivan", "иван"), ("user1", "user2")] {
        assert!(!is_refused(taken, new), "{new}");
    }
}
