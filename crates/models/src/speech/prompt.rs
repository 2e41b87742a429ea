//! The tokens that tell Whisper's decoder the language and the task.

use std::collections::BTreeMap;

use super::TranscribeOptions;
use crate::loading::Config;
use crate::prelude::*;

/// Whisper's code for each English name of a language. The settings of a fine-tuned model often have the name.
const CODES: &str = "\
    af=afrikaans sq=albanian am=amharic ar=arabic hy=armenian as=assamese az=azerbaijani ba=bashkir eu=basque \
    be=belarusian bn=bengali bs=bosnian br=breton bg=bulgarian my=burmese yue=cantonese es=castilian ca=catalan \
    zh=chinese hr=croatian cs=czech da=danish nl=dutch en=english et=estonian fo=faroese fi=finnish nl=flemish \
    fr=french gl=galician ka=georgian de=german el=greek gu=gujarati ht=haitian ht=haitian_creole ha=hausa \
    haw=hawaiian he=hebrew hi=hindi hu=hungarian is=icelandic id=indonesian it=italian ja=japanese jw=javanese \
    kn=kannada kk=kazakh km=khmer ko=korean lo=lao la=latin lv=latvian lb=letzeburgesch ln=lingala lt=lithuanian \
    lb=luxembourgish mk=macedonian mg=malagasy ms=malay ml=malayalam mt=maltese zh=mandarin mi=maori mr=marathi \
    ro=moldavian ro=moldovan mn=mongolian my=myanmar ne=nepali no=norwegian nn=nynorsk oc=occitan pa=panjabi \
    ps=pashto fa=persian pl=polish pt=portuguese pa=punjabi ps=pushto ro=romanian ru=russian sa=sanskrit sr=serbian \
    sn=shona sd=sindhi si=sinhala si=sinhalese sk=slovak sl=slovenian so=somali es=spanish su=sundanese sw=swahili \
    sv=swedish tl=tagalog tg=tajik ta=tamil tt=tatar te=telugu th=thai bo=tibetan tr=turkish tk=turkmen uk=ukrainian \
    ur=urdu uz=uzbek ca=valencian vi=vietnamese cy=welsh yi=yiddish yo=yoruba";

/// What follows the start token. The `options` come before the model's `settings`. If neither has a language, `detect`
/// picks among the tokens of all.
pub(super) fn after_start(
    settings: &Config,
    options: &TranscribeOptions,
    detect: impl FnOnce(Vec<i64>) -> Result<i64>,
) -> Result<Vec<i64>> {
    let op = "transcribe";
    let languages: BTreeMap<String, i64> = settings.get("lang_to_id")?.unwrap_or_default();
    let tasks: BTreeMap<String, i64> = settings.get("task_to_id")?.unwrap_or_default();
    // Older models give the prompt itself, as positions with their tokens.
    let forced: Vec<(usize, Option<i64>)> = settings.get("forced_decoder_ids")?.unwrap_or_default();
    let forced = forced.into_iter().filter_map(|(_, token)| token);
    let forced_among = |known: &BTreeMap<String, i64>| forced.clone().find(|token| known.values().any(|x| x == token));

    let mut prompt = Vec::new();
    if settings.get("is_multilingual")?.unwrap_or(!languages.is_empty()) {
        prompt.push(match (options.language.clone().or(settings.get("language")?), forced_among(&languages)) {
            (Some(language), _) => match languages.get(&format!("<|{}|>", code_of(&language))) {
                Some(&token) => token,
                None => bail!(Argument, op, "the model has no language {language:?}"),
            },
            (None, Some(token)) => token,
            (None, None) => detect(languages.values().copied().collect())?,
        });
        let asked = options.translate.map(|translates| if translates { "translate" } else { "transcribe" });
        prompt.extend(match asked.map(String::from).or(settings.get("task")?) {
            Some(task) if !tasks.contains_key(&task) => bail!(Argument, op, "the model has no task {task:?}"),
            Some(task) => Some(tasks[&task]),
            None => forced_among(&tasks).or(tasks.get("transcribe").copied()),
        });
    } else {
        // An English model's prompt has no token for a language.
        let fits = |language: &str| code_of(language) == "en" && forced.clone().count() <= 1;
        ensure!(
            options.language.as_deref().is_none_or(fits) && options.translate != Some(true),
            Argument,
            op,
            "the model has no choice of languages"
        );
        prompt.extend(forced);
    }
    let no_timestamps = settings.get::<i64>("no_timestamps_token_id")?.filter(|token| !prompt.contains(token));
    Ok(prompt.into_iter().chain(no_timestamps).collect())
}

/// The code of a language that is given as `de`, `<|de|>` or `German`.
fn code_of(language: &str) -> String {
    let language = language.trim_matches(['<', '|', '>']).to_lowercase().replace(' ', "_");
    let named = CODES.split(' ').filter_map(|entry| entry.split_once('=')).find(|&(_, name)| name == language);
    named.map_or(language, |(code, _)| code.to_owned())
}
