//! Reading Rust source, to find which ops it declares and which it calls.
//!
//! An op is a public method of a tensor type that is not hidden. Its forms `op`, `op_`, `op_with` and `op_with_` count
//! as one. The source is read as tokens, so nothing in a comment or a string counts.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const TENSOR_TYPES: [&str; 3] = ["Tensor", "SparseTensor", "QTensor"];

/// The ops that the files under `folder` declare, directly or in the table of a macro.
pub(crate) fn declared_ops(folder: &str) -> BTreeSet<String> {
    declared_in(read(folder))
}

/// All names that the files under `folder` call as `.name(..)` or `Type::name(..)`, with or without generic arguments.
pub(crate) fn called_ops(folder: &str) -> BTreeSet<String> {
    called_in(read(folder))
}

/// The tokens of all Rust files under a folder, which is relative to this crate.
fn read(folder: &str) -> TokenStream {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths = glob::glob(&format!("{root}/{folder}/**/*.rs")).unwrap();
    paths.map(|path| std::fs::read_to_string(path.unwrap()).unwrap().parse::<TokenStream>().unwrap()).collect()
}

fn declared_in(source: TokenStream) -> BTreeSet<String> {
    let source = tokenize(source);
    let macros = declaring_macros(&source);
    let mut names = Vec::new();
    let mut follows_hidden = false;
    for rest in positions(&source) {
        if let Some(body) = tensor_impl(rest).filter(|_| !follows_hidden) {
            names.extend(public_functions(body));
        }
        if let [Token::Word(name), Token::Mark('!'), Token::Group(_, table), ..] = rest
            && let Some(keywords) = macros.get(name.as_str())
        {
            names.extend(names_in_table(table).into_iter().filter(|word| !keywords.contains(word)));
        }
        // It is the last word of `#[doc(hidden)]`.
        follows_hidden = rest[0].is("hidden");
    }
    names.into_iter().map(op_of).collect()
}

fn called_in(source: TokenStream) -> BTreeSet<String> {
    let source = tokenize(source);
    let called = |rest: &[Token]| match rest {
        [Token::Mark('.' | ':'), Token::Word(name), Token::Group(Delimiter::Parenthesis, _), ..]
        | [Token::Mark('.'), Token::Word(name), Token::Mark(':'), Token::Mark(':'), Token::Mark('<'), ..] => {
            Some(op_of(name))
        }
        _ => None,
    };
    positions(&source).into_iter().filter_map(called).collect()
}

fn op_of(method: &str) -> String {
    method.trim_end_matches('_').trim_end_matches("_with").into()
}

/// A token, in a form that patterns can match.
enum Token {
    Word(String),
    Mark(char),
    Group(Delimiter, Vec<Token>),
    Literal,
}

impl Token {
    fn is(&self, text: &str) -> bool {
        matches!(self, Token::Word(word) if word == text)
    }
}

fn tokenize(source: TokenStream) -> Vec<Token> {
    let convert = |tree| match tree {
        TokenTree::Ident(word) => Token::Word(word.to_string()),
        TokenTree::Punct(mark) => Token::Mark(mark.as_char()),
        TokenTree::Group(group) => Token::Group(group.delimiter(), tokenize(group.stream())),
        TokenTree::Literal(_) => Token::Literal,
    };
    source.into_iter().map(convert).collect()
}

/// For every token at any depth, the tokens from it to the end of its group.
fn positions(tokens: &[Token]) -> Vec<&[Token]> {
    let mut found = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        found.push(&tokens[index..]);
        if let Token::Group(_, inner) = token {
            found.extend(positions(inner));
        }
    }
    found
}

/// The body, if the tokens start with `impl Tensor { .. }`. The type may have a path.
fn tensor_impl(tokens: &[Token]) -> Option<&[Token]> {
    if !tokens.first()?.is("impl") {
        return None;
    }
    let end = tokens.iter().position(|token| token.is("for") || matches!(token, Token::Group(Delimiter::Brace, _)))?;
    match &tokens[end - 1..] {
        [Token::Word(name), Token::Group(_, body), ..] if TENSOR_TYPES.contains(&name.as_str()) => Some(body),
        _ => None,
    }
}

fn public_functions(body: &[Token]) -> Vec<&str> {
    let is_doc_hidden = |token: &Token| match token {
        Token::Group(Delimiter::Bracket, attribute) => positions(attribute).iter().any(|rest| rest[0].is("hidden")),
        _ => false,
    };
    let mut names = Vec::new();
    for item in body.split(|token| matches!(token, Token::Group(Delimiter::Brace, _))) {
        let is_public = item.windows(2).any(|pair| pair[0].is("pub") && matches!(pair[1], Token::Word(_)));
        if is_public
            && !item.iter().any(is_doc_hidden)
            && let Some(Token::Word(name)) = item.iter().skip_while(|token| !token.is("fn")).nth(1)
        {
            names.push(name.as_str());
        }
    }
    names
}

/// The macros that expand to an `impl Tensor`, each with the fixed words of its own syntax.
fn declaring_macros(source: &[Token]) -> BTreeMap<&str, Vec<&str>> {
    let mut macros = BTreeMap::<_, Vec<_>>::new();
    for rest in positions(source) {
        if let [keyword, Token::Mark('!'), Token::Word(name), Token::Group(_, rules), ..] = rest
            && keyword.is("macro_rules")
            && positions(rules).into_iter().any(|rest| tensor_impl(rest).is_some())
        {
            let keywords = macros.entry(name.as_str()).or_default();
            for rule in rules.windows(2) {
                if let [Token::Group(_, pattern), Token::Mark('=')] = rule {
                    keywords.extend(fixed_words(pattern));
                }
            }
        }
    }
    macros
}

/// The words of a macro's pattern that are no part of a `$name:kind`.
fn fixed_words(pattern: &[Token]) -> Vec<&str> {
    let mut words = Vec::new();
    let mut is_variable = false;
    for token in pattern {
        match token {
            Token::Word(word) if !is_variable => words.push(word.as_str()),
            Token::Group(_, inner) => words.extend(fixed_words(inner)),
            _ => {}
        }
        is_variable = matches!(token, Token::Mark('$' | ':'));
    }
    words
}

/// A line of a macro's table names its methods, outside any brackets, before the `=` or `|` that starts a definition.
/// A line with `@` is a macro's call of itself.
fn names_in_table(table: &[Token]) -> Vec<&str> {
    let mut names = Vec::new();
    for line in table.split(|token| matches!(token, Token::Mark(';'))) {
        for token in line.iter().take_while(|token| !matches!(token, Token::Mark('=' | '|' | '@'))) {
            if let Token::Word(word) = token
                && word.starts_with(char::is_lowercase)
                && word.parse::<bool>().is_err()
            {
                names.push(word.as_str());
            }
        }
    }
    names
}

#[test]
fn ops_are_found_in_impls_and_in_the_tables_of_macros() {
    let source = r#"
        impl Tensor {
            /// Not `pub fn in_a_comment`.
            pub fn plain(&self) {}
            pub fn optional_with_(&mut self) {}
            pub(crate) fn internal(&self) {}
            #[doc(hidden)]
            pub fn unlisted(&self) {}
        }
        #[doc(hidden)]
        impl Tensor { pub fn in_a_hidden_impl(&self) {} }
        impl Options { pub fn setter(self) {} }
        macro_rules! table {
            ($($name:ident, $other:ident, rank $rank:literal = $body:expr;)*) => {
                impl $crate::Tensor {$( pub fn $name(&self) {} )*}
            };
        }
        table! { first, first_, rank 1 = helper(x); second, third, rank 2 = helper(y); }
    "#;
    let found = declared_in(source.parse().unwrap());
    assert_eq!(Vec::from_iter(found), ["first", "optional", "plain", "second", "third"]);
}

#[test]
fn calls_are_found_in_code_alone() {
    let source = r#"op("x.in_a_string()", |[x]| Tensor::first(x.second_with(|o| o))?.third::<f32>()) // x.remark()"#;
    assert_eq!(Vec::from_iter(called_in(source.parse().unwrap())), ["first", "second", "third"]);
}
