//! The derive macro for tapegrad's modules. Depend on `tapegrad`, which re-exports it.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, LitStr, Member, Result, parse_macro_input, parse_quote};

/// Makes a struct or an enum a `Module`, whose parameters are those of its fields, named by their paths.
///
/// Every field must be a module, so that no parameter is lost in silence. `Param`, `Buffer`, `QTensor`, numbers and
/// strings are modules, as are a `Vec`, array, tuple, `Option` or `Box` of modules. An enum has the fields of its
/// current variant, and the only field of a tuple struct or variant adds nothing to the path.
///
/// It also implements `Clone`, as `Module::copy`, so **do not derive `Clone`** beside it: that one would go field by
/// field, sharing each bare `Param` with the original and untying the weights of different layers. A type with only
/// numbers, strings and skipped fields has nothing to share, and is left to derive `Clone` or not.
///
/// | Attribute of a field | Effect |
/// |---|---|
/// | `#[module(skip)]` | It is not a module. It must be `Clone`, for `Module::copy`. |
/// | `#[module(rename = "name")]` | It has this name in paths. |
/// | `#[module(flatten)]` | Its members are named as if they were this module's own. |
/// | `#[module(unsaved)]` | It is moved and copied, but left out of the state dict: PyTorch's `persistent=False`. |
/// | `#[module(full_precision)]` | `Module::to` converts it to nothing narrower than f32. |
/// | `#[module(counter)]` | It is a count that a loaded state may lack or hold as a float, as `num_batches_tracked` is. |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

const EXPECTED_OPTIONS: &str = "expected `skip`, `rename`, `flatten`, `unsaved`, `full_precision` or `counter`";

struct Field<'a> {
    member: Member,
    ty: &'a syn::Type,
    /// Empty if the field is flattened.
    name: String,
    skip: bool,
    /// The variants of `Treatment` that its attributes name.
    treatments: Vec<TokenStream>,
}

fn parse_fields(fields: &Fields) -> Result<Vec<Field<'_>>> {
    let mut parsed = Vec::<Field<'_>>::new();
    for (syntax, member) in fields.iter().zip(fields.members()) {
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(_) if fields.len() == 1 => String::new(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        let mut field = Field { member, ty: &syntax.ty, name, skip: false, treatments: Vec::new() };
        for attribute in syntax.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
            attribute.parse_nested_meta(|option| {
                match option.path.require_ident()?.to_string().as_str() {
                    "skip" => field.skip = true,
                    "unsaved" => field.treatments.push(quote!(Unsaved)),
                    "full_precision" => field.treatments.push(quote!(FullPrecision)),
                    "counter" => field.treatments.push(quote!(Counter)),
                    "flatten" => field.name.clear(),
                    "rename" => field.name = option.value()?.parse::<LitStr>()?.value(),
                    _ => return Err(option.error(EXPECTED_OPTIONS)),
                }
                Ok(())
            })?;
        }
        if !field.skip && !field.name.is_empty() && parsed.iter().any(|other| !other.skip && other.name == field.name) {
            return Err(Error::new(syntax.span(), format!("two fields are named `{}`", field.name)));
        }
        parsed.push(field);
    }
    Ok(parsed)
}

/// Whether a type is spelt only with names that cannot hold a parameter.
fn is_plain(ty: TokenStream) -> bool {
    const PLAIN: &str = "bool char u8 u16 u32 u64 usize i8 i16 i32 i64 isize f32 f64 String static str DType Device \
                         Option Box Vec BTreeMap";
    ty.into_iter().all(|token| match token {
        TokenTree::Ident(name) => PLAIN.split_whitespace().any(|plain| name == plain),
        TokenTree::Group(group) => is_plain(group.stream()),
        TokenTree::Punct(_) | TokenTree::Literal(_) => true,
    })
}

/// One `match` arm for each method of `Module` that is derived.
struct Arms {
    walk: TokenStream,
    walk_mut: TokenStream,
    copy: TokenStream,
}

/// The arms for the struct or variant `path`.
fn arms(path: &TokenStream, fields: &[Field<'_>]) -> Arms {
    let members: Vec<_> = fields.iter().map(|field| &field.member).collect();
    let bindings: Vec<_> = (0..fields.len()).map(|index| format_ident!("__field{index}")).collect();
    let mut walks = Vec::new();
    let mut mutable_walks = Vec::new();
    let mut copies = Vec::new();
    for (Field { ty, name, skip, treatments, .. }, binding) in fields.iter().zip(&bindings) {
        // The field's span makes the compiler point at the field that lacks a trait.
        if *skip {
            copies.push(quote_spanned!(ty.span()=> <#ty as ::core::clone::Clone>::clone(#binding)));
        } else {
            let treatments = quote!(&[#(::tapegrad::__derive::Treatment::#treatments),*]);
            walks.push(quote_spanned!(ty.span()=> __walk.field_with::<#ty>(#name, #binding, #treatments);));
            mutable_walks.push(quote_spanned!(ty.span()=> __walk.field::<#ty>(#name, #binding);));
            copies.push(
                quote_spanned!(ty.span()=> <#ty as ::tapegrad::__derive::Module>::copy_members(#binding, __copies)?),
            );
        }
    }
    let pattern = quote!(#path { #(#members: #bindings),* });
    Arms {
        walk: quote!(#pattern => { #(#walks)* }),
        walk_mut: quote!(#pattern => { #(#mutable_walks)* }),
        copy: quote!(#pattern => #path { #(#members: #copies),* },),
    }
}

fn expand(input: DeriveInput) -> Result<TokenStream> {
    let variants = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => {
            data.variants.iter().map(|syn::Variant { ident, fields, .. }| (quote!(Self::#ident), fields)).collect()
        }
        Data::Union(_) => return Err(Error::new(input.ident.span(), "a union cannot be a module")),
    };
    let mut generics = input.generics.clone();
    let mut all_arms = Vec::new();
    let mut has_members = false;
    for (path, fields) in variants {
        let fields = parse_fields(fields)?;
        has_members |= fields.iter().any(|field| !field.skip && !is_plain(field.ty.to_token_stream()));
        // Only generic types get bounds: on others they would turn a recursive type into an endless proof.
        for Field { ty, skip, .. } in fields.iter().filter(|_| input.generics.type_params().next().is_some()) {
            let bound = if *skip { quote!(::core::clone::Clone) } else { quote!(::tapegrad::__derive::Module) };
            generics.make_where_clause().predicates.push(parse_quote!(#ty: #bound));
        }
        all_arms.push(arms(&path, &fields));
    }
    let walks = all_arms.iter().map(|arms| &arms.walk);
    let mutable_walks = all_arms.iter().map(|arms| &arms.walk_mut);
    let copies = all_arms.iter().map(|arms| &arms.copy);
    let name = &input.ident;
    let label = input.ident.unraw().to_string();
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let clone = has_members.then(|| {
        quote! {
            #[automatically_derived]
            impl #impl_generics ::core::clone::Clone for #name #type_generics #where_clause {
                fn clone(&self) -> Self {
                    ::tapegrad::__derive::clone(self)
                }
            }
        }
    });
    Ok(quote! {
        #clone

        #[automatically_derived]
        impl #impl_generics ::tapegrad::__derive::Module for #name #type_generics #where_clause {
            fn walk_members(&self, __walk: &mut ::tapegrad::__derive::Walk<'_>) {
                __walk.announce(#label, self);
                match self { #(#walks)* }
            }

            fn walk_fields(&mut self, __walk: &mut ::tapegrad::__derive::WalkMut<'_>)
            where
                Self: 'static,
            {
                match self { #(#mutable_walks)* }
            }

            fn copy_members(&self, __copies: &mut ::tapegrad::__derive::Copies) -> ::tapegrad::__derive::Result<Self> {
                ::core::result::Result::Ok(match self { #(#copies)* })
            }
        }
    })
}
