//! The words, hashtags and video titles that the demo's traffic is made of.

/// A region, with the language and the everyday hashtags of its posts.
pub struct Locale {
    pub region: &'static str,
    pub lang: &'static str,
    pub tags: &'static [&'static str],
    /// With spaces between them.
    pub words: &'static str,
}

const ENGLISH: &str = "just saw this today look at that cannot believe how good it was again everyone here now finally what \
    a sight my friends came early still waiting more photos soon best day ever";

pub const LOCALES: [Locale; 7] = [
    Locale {
        region: "US",
        lang: "en",
        tags: &["#Coffee", "#Baseball", "#RoadTrip", "#Brunch"],
        words: ENGLISH,
    },
    Locale {
        region: "BR",
        lang: "pt",
        tags: &["#Futebol", "#BomDia", "#Praia", "#Música"],
        words: "hoje olha isso que lindo não acredito todo mundo aqui agora finalmente meus amigos chegaram cedo ainda \
            esperando mais fotos logo melhor dia sempre",
    },
    Locale {
        region: "JP",
        lang: "ja",
        tags: &["#ラーメン", "#猫", "#おはよう", "#読書"],
        words: "今日 すごい 見て 本当に きれい 初めて みんな ここ やっと 友達 早く まだ 写真 最高 一日 楽しい 待つ 駅 朝 夜 近く 突然",
    },
    Locale { region: "2459115", lang: "en", tags: &["#Subway", "#Bagels", "#Theatre"], words: ENGLISH },
    Locale {
        region: "IN",
        lang: "hi",
        tags: &["#Cricket", "#चाय", "#Cinema", "#सुप्रभात"],
        words: "आज देखो कितना सुंदर यकीन नहीं सब यहाँ अब आखिर दोस्त जल्दी अभी इंतज़ार तस्वीरें अच्छा दिन फिर सुबह शाम पास अचानक",
    },
    Locale {
        region: "DE",
        lang: "de",
        tags: &["#Fußball", "#Feierabend", "#Wandern"],
        words: "heute schaut mal wie schön unglaublich alle hier jetzt endlich meine Freunde kamen früh warten noch mehr Fotos \
            bald bester Tag wieder",
    },
    Locale {
        region: "EG",
        lang: "ar",
        tags: &["#صباح_الخير", "#قهوة", "#كتب"],
        words: "اليوم انظروا كم جميل أصدق الجميع هنا الآن أخيرا أصدقائي وصلوا مبكرا ننتظر صور قريبا أفضل يوم مرة صباح مساء فجأة",
    },
];

pub const TAGS: [&str; 12] = [
    "#Music",
    "#Travel",
    "#Food",
    "#Photography",
    "#Gaming",
    "#Art",
    "#Weather",
    "#Books",
    "#Science",
    "#Running",
    "#Cats",
    "#Garden",
];

/// Each with the number of the locale where it begins. A term without `#` is a phrase.
pub const STORIES: [(usize, &[&str]); 24] = [
    (5, &["#Bahnstreik"]),
    (0, &["#RocketLaunch", "launch window"]),
    (1, &["#Carnaval", "#Samba"]),
    (3, &["#SnowDay"]),
    (4, &["#Monsoon", "#बारिश"]),
    (2, &["#花火大会"]),
    (0, &["#OpenSourceDay"]),
    (3, &["#Marathon", "finish line"]),
    (6, &["#عاصفة_رملية"]),
    (1, &["#CupFinal", "#Golaço", "penalty shootout"]),
    (5, &["#Polarlicht", "#Aurora"]),
    (2, &["#桜", "#Sakura"]),
    (6, &["#معرض_الكتاب", "#BookFair"]),
    (4, &["#KiteFestival"]),
    (3, &["#PowerCut", "subway delays"]),
    (0, &["#SolarEclipse", "#Totality"]),
    (0, &["#BabyPanda"]),
    (2, &["#流星群", "#MeteorShower"]),
    (5, &["#Hitzewelle"]),
    (1, &["#Apagão"]),
    (4, &["#ChessFinal", "#Tiebreak"]),
    (3, &["#FoodTruckFair"]),
    (0, &["#WhaleSighting"]),
    (5, &["#LangeNacht", "#Museum"]),
];

pub const CAMPAIGN: (&str, &str) = ("#FreeCoins", "Claim your free coins now before the offer ends tonight");

/// A video's name is one of each, and the first is its category.
pub const SUBJECTS: [&str; 8] =
    ["bread", "guitar", "chess", "bonsai", "pottery", "surfing", "origami", "tea"];
pub const FORMATS: [&str; 5] = ["for-beginners", "in-ten-minutes", "world-record", "live", "gone-wrong"];
