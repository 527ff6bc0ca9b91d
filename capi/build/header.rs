//! `shmem.h` and `pshmem.h`.

use std::collections::BTreeMap;

use crate::table::Function;

const BEGIN_C: &str = "#ifdef __cplusplus\nextern \"C\" {\n#endif";
const END_C: &str = "#ifdef __cplusplus\n}\n#endif";

impl Function {
    fn head(&self, name: &str) -> String {
        let parameters = if self.parameters.is_empty() { "void".into() } else { self.parameters.join(", ") };
        format!("{}{name}({parameters})", self.returns)
    }

    fn has_context(&self) -> bool {
        self.name.starts_with("shmem_ctx_")
    }

    /// Its declaration; or, for the put or the get of one `long double`, its definition.
    fn declare(&self, prefix: &str) -> String {
        let (name, context) =
            (format!("{prefix}{}", self.name), if self.has_context() { "ctx, " } else { "" });
        let body = match (&*self.body, name.ends_with("_p")) {
            ("", true) => format!("{name}ut({context}dest, &value, 1, pe);"),
            ("", false) => {
                format!("long double value; {name}et({context}&value, source, 1, pe); return value;")
            }
            _ => return self.head(&name) + ";",
        };
        format!("static __inline__ {} {{ {body} }}", self.head(&name))
    }

    /// The place of the parameter whose type selects it, which is the first pointer.
    fn selector(&self) -> usize {
        self.parameters.iter().position(|one| one.contains('*')).expect("a typed routine has a buffer")
    }

    fn overload(&self, generic: &str) -> String {
        let names = Vec::from_iter(self.parameters.iter().filter_map(|one| one.rsplit([' ', '*']).next()));
        format!("inline {} {{ return {}({}); }}", self.head(generic), self.name, names.join(", "))
    }
}

/// For each type-generic routine, its forms for the types that C can tell apart.
fn generics(functions: &[Function]) -> BTreeMap<&str, Vec<(&str, &Function)>> {
    let mut generics = BTreeMap::<_, Vec<(&str, &Function)>>::new();
    for function in functions.iter().filter(|one| !one.name.ends_with("_to_all")) {
        let Some((name, of)) = &function.generic else { continue };
        let forms = generics.entry(&**name).or_default();
        if !forms
            .iter()
            .any(|(other, one)| *other == of.underlying && one.has_context() == function.has_context())
        {
            forms.push((of.underlying, function));
        }
    }
    generics
}

/// The C11 macro. A context comes first, so it is told from a buffer by its type.
fn selection(name: &str, forms: &[(&str, &Function)]) -> String {
    let select = |has_context: bool, otherwise: &str| {
        let forms = Vec::from_iter(forms.iter().filter(|(_, one)| one.has_context() == has_context));
        let place = forms.first()?.1.selector();
        let cases = forms.iter().map(|(c, Function { name, parameters, .. })| {
            let qualifier = if parameters[place].starts_with("const") { "const" } else { "volatile" };
            format!("{c} *: {name}, {qualifier} {c} *: {name}")
        });
        Some(format!(
            "_Generic(SHMEM_ARGUMENT_{place}_(__VA_ARGS__, 0), {}{otherwise})",
            Vec::from_iter(cases).join(", ")
        ))
    };
    let on_context = select(true, ", default: shmem_no_routine_takes_this_type_")
        .map(|inner| format!(", shmem_ctx_t: {inner}"));
    let whole =
        select(false, &on_context.unwrap_or_default()).expect("every routine has a form with no context");
    format!("#define {name}(...) {whole}(__VA_ARGS__)")
}

pub fn shmem(functions: &[Function]) -> String {
    let (generics, version) = (generics(functions), env!("CARGO_PKG_VERSION"));
    let mut lines = vec![
        format!("/* amlink {version}: OpenSHMEM 1.5. This file is generated. */"),
        "#ifndef AMLINK_SHMEM_H\n#define AMLINK_SHMEM_H".into(),
        include_str!("constants.h").replace("@VERSION@", version),
        BEGIN_C.into(),
    ];
    lines.extend(functions.iter().map(|function| function.declare("")));
    lines.push(END_C.into());

    lines.push("\n#ifdef __cplusplus\nextern \"C++\" {".into());
    lines.push("inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }".into());
    for (name, forms) in &generics {
        let is_declared = |form: &Function| {
            functions.iter().any(|one| one.name == *name && one.parameters == form.parameters)
        };
        lines
            .extend(forms.iter().filter(|(_, form)| !is_declared(form)).map(|(_, form)| form.overload(name)));
    }
    lines.push("}\n#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L".into());
    lines.push(include_str!("generic.h").into());
    lines.extend(generics.iter().map(|(name, forms)| selection(name, forms)));
    lines.push("#endif\n#endif\n".into());
    lines.join("\n")
}

pub fn pshmem(functions: &[Function]) -> String {
    let declarations = Vec::from_iter(functions.iter().map(|function| function.declare("p"))).join("\n");
    format!(
        "/* amlink: OpenSHMEM's profiling interface. This file is generated. */\n\
         #ifndef AMLINK_PSHMEM_H\n#define AMLINK_PSHMEM_H\n#include <shmem.h>\n{BEGIN_C}\n{declarations}\n{END_C}\n#endif\n"
    )
}
