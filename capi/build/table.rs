//! Every routine of OpenSHMEM 1.5: its C declaration, and the function in `src/shmem` that does it.
//!
//! In a declaration, `#` stands for the name of a type and `T` for the type. In a function, `T` stands for the Rust type, `SIZE` for
//! its bytes, and `CTX` for the type of a first parameter that is a context, or is absent. Nothing compares a declaration with its
//! function but the tests, so their parameters must be kept alike by hand.

use crate::types::*;

/// One routine of one type.
pub struct Function {
    pub returns: String,
    pub name: String,
    /// Each with its type.
    pub parameters: Vec<String>,
    /// Empty if the header defines it.
    pub body: String,
    /// The name of its type-generic form, if it has one; and the type that selects it.
    pub generic: Option<(String, Type)>,
}

impl Function {
    pub fn takes_float(&self) -> bool {
        self.parameters.iter().any(|one| one == "float value" || one == "double value")
    }
}

/// The routines that have one form.
const SINGLE: &[(&str, &str)] = &[
    ("void shmem_init()", "setup::init"),
    ("int shmem_init_thread(int requested, int *provided)", "setup::init_thread"),
    ("void shmem_query_thread(int *provided)", "setup::query_thread"),
    ("void shmem_finalize()", "setup::finalize"),
    ("SHMEM_NO_RETURN_ void shmem_global_exit(int status)", "setup::global_exit"),
    ("int shmem_my_pe()", "setup::my_pe"),
    ("int shmem_n_pes()", "setup::n_pes"),
    ("int shmem_pe_accessible(int pe)", "setup::pe_accessible"),
    ("void shmem_info_get_version(int *major, int *minor)", "setup::get_version"),
    ("void shmem_info_get_name(char *name)", "setup::get_name"),
    ("void shmem_pcontrol(int level, ...)", "setup::do_nothing"),
    ("int shmem_addr_accessible(const void *addr, int pe)", "symmetric::addr_accessible"),
    ("void *shmem_ptr(const void *dest, int pe)", "symmetric::ptr"),
    ("void *shmem_malloc(size_t size)", "heap::malloc"),
    ("void *shmem_malloc_with_hints(size_t size, long hints)", "heap::malloc"),
    ("void *shmem_calloc(size_t count, size_t size)", "heap::calloc"),
    ("void *shmem_align(size_t alignment, size_t size)", "heap::align"),
    ("void *shmem_realloc(void *ptr, size_t size)", "heap::realloc"),
    ("void shmem_free(void *ptr)", "heap::free"),
    ("int shmem_team_my_pe(shmem_team_t team)", "team::my_pe"),
    ("int shmem_team_n_pes(shmem_team_t team)", "team::n_pes"),
    (
        "int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config)",
        "team::get_config",
    ),
    (
        "int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)",
        "team::translate_pe",
    ),
    (
        "int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, \
         const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)",
        "team::split_strided",
    ),
    (
        "int shmem_team_split_2d(shmem_team_t parent_team, int xrange, \
         const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, \
         const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)",
        "team::split_2d",
    ),
    ("void shmem_team_destroy(shmem_team_t team)", "team::destroy"),
    ("int shmem_ctx_create(long options, shmem_ctx_t *ctx)", "context::create"),
    ("int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)", "context::create_on"),
    ("void shmem_ctx_destroy(shmem_ctx_t ctx)", "context::destroy"),
    ("int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)", "context::get_team"),
    ("void shmem_fence()", "ordering::fence"),
    ("void shmem_ctx_fence(shmem_ctx_t ctx)", "ordering::fence"),
    ("void shmem_quiet()", "ordering::quiet"),
    ("void shmem_ctx_quiet(shmem_ctx_t ctx)", "ordering::quiet"),
    ("uint64_t shmem_signal_fetch(const uint64_t *sig_addr)", "wait::signal_fetch"),
    (
        "uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)",
        "wait::until::<u64>",
    ),
    ("void shmem_barrier_all()", "collective::barrier_all"),
    ("void shmem_sync_all()", "collective::sync_all"),
    ("int shmem_team_sync(shmem_team_t team)", "collective::sync"),
    ("void shmem_set_lock(long *lock)", "lock::set"),
    ("int shmem_test_lock(long *lock)", "lock::test"),
    ("void shmem_clear_lock(long *lock)", "lock::clear"),
    // The rest are deprecated.
    ("void start_pes(int npes)", "setup::init"),
    ("int _my_pe()", "setup::my_pe"),
    ("int _num_pes()", "setup::n_pes"),
    ("void *shmalloc(size_t size)", "heap::malloc"),
    ("void *shmemalign(size_t alignment, size_t size)", "heap::align"),
    ("void *shrealloc(void *ptr, size_t size)", "heap::realloc"),
    ("void shfree(void *ptr)", "heap::free"),
    ("void shmem_barrier(ACTIVE_SET, long *pSync)", "active_set::barrier"),
    ("void shmem_sync(ACTIVE_SET, long *pSync)", "active_set::sync"),
    ("void shmem_wait(long *ivar, long cmp_value)", "wait::while_equal::<i64>"),
    ("void shmem_wait_until(long *ivar, int cmp, long cmp_value)", "wait::until::<i64>"),
    ("long shmem_swap(long *dest, long value, int pe)", "atomic::fetch_with::<(), i64, SWAP>"),
    // The hardware keeps caches coherent.
    ("void shmem_clear_cache_inv()", "setup::do_nothing"),
    ("void shmem_set_cache_inv()", "setup::do_nothing"),
    ("void shmem_clear_cache_line_inv(void *dest)", "setup::do_nothing"),
    ("void shmem_set_cache_line_inv(void *dest)", "setup::do_nothing"),
    ("void shmem_udcflush()", "setup::do_nothing"),
    ("void shmem_udcflush_line(void *dest)", "setup::do_nothing"),
];

/// Lists of parameters that recur.
const ABBREVIATIONS: &[(&str, &str)] = &[
    ("BUFFERS", "T *dest, const T *source"),
    ("STRIDES", "ptrdiff_t dst, ptrdiff_t sst"),
    ("SIGNAL", "uint64_t *sig_addr, uint64_t signal, int sig_op"),
    ("ACTIVE_SET", "int PE_start, int logPE_stride, int PE_size"),
];

#[derive(Default)]
struct Table(Vec<Function>);

/// Replaces a whole word.
fn replace(text: &str, word: &str, with: &str) -> String {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut pieces = text.split_inclusive(|letter| !is_in_word(letter)).map(|piece| {
        let rest = piece.trim_start_matches(is_in_word);
        if piece.strip_suffix(rest) == Some(word) { format!("{with}{rest}") } else { piece.into() }
    });
    pieces.by_ref().collect()
}

impl Table {
    /// Adds a routine. If its function has a `CTX`, it is also added with a context.
    fn add(&mut self, declaration: &str, body: &str, of: Option<Type>) {
        let mut text = ABBREVIATIONS
            .iter()
            .fold(declaration.into(), |text: String, (word, with)| replace(&text, word, with));
        let mut body = String::from(body);
        let generic_name =
            text.split(['(', ' ']).find_map(|word| Some(word.strip_prefix("shmem_#")?.to_string()));
        if let Some(of) = of {
            text = replace(&text, "T", of.c).replace('#', of.name);
            body = replace(&replace(&body, "T", of.rust), "SIZE", &of.bytes.to_string());
        }
        let (start, parameters) = text.trim_end_matches(')').split_once('(').expect("it is a function");
        let (returns, name) = start.split_at(start.rfind([' ', '*']).expect("it has a type") + 1);
        let parameters = Vec::from_iter(parameters.split_terminator(", ").map(String::from));
        // Rust cannot take or return this type by value.
        let is_in_header =
            returns == "long double " || parameters.iter().any(|one| one == "long double value");
        let form = |name, parameters, context| Function {
            returns: returns.into(),
            name,
            parameters,
            body: if is_in_header { String::new() } else { replace(&body, "CTX", context) },
            generic: generic_name.as_ref().map(|rest| format!("shmem{rest}")).zip(of),
        };
        self.0.push(form(name.into(), parameters.clone(), "()"));
        if body.contains("CTX") {
            let parameters = ["shmem_ctx_t ctx".into()].into_iter().chain(parameters).collect();
            self.0.push(form(name.replace("shmem_", "shmem_ctx_"), parameters, "context::Handle"));
        }
    }

    fn family(&mut self, set: Set, declaration: &str, body: &str) {
        members(set).for_each(|of| self.add(declaration, body, Some(of)));
    }

    /// A family with a routine for each type, as `shmem_int_put`, and one for each of some sizes, as `shmem_put32`.
    fn typed_and_sized(
        &mut self,
        sizes: Set,
        returns: &str,
        [stem, suffix]: [&str; 2],
        parameters: &str,
        body: &str,
    ) {
        self.family(RMA, &format!("{returns} shmem_#_{stem}{suffix}({parameters})"), body);
        self.family(sizes, &format!("{returns} shmem_{stem}#{suffix}({parameters})"), body);
    }

    fn accesses(&mut self) {
        let (plain, strided) = ("BUFFERS, size_t nelems, int pe", "BUFFERS, STRIDES, size_t nelems, int pe");
        let signalling = "BUFFERS, size_t nelems, SIGNAL, int pe";
        for (sizes, name, parameters, body) in [
            (SIZED_OR_BYTES, ["put", ""], plain, "rma::put::<CTX, SIZE>"),
            (SIZED_OR_BYTES, ["put", "_nbi"], plain, "rma::put::<CTX, SIZE>"),
            (SIZED_OR_BYTES, ["get", ""], plain, "rma::get::<CTX, SIZE>"),
            (SIZED_OR_BYTES, ["get", "_nbi"], plain, "rma::get_nbi::<CTX, SIZE>"),
            (SIZED_OR_BYTES, ["put", "_signal"], signalling, "rma::put_signal::<CTX, SIZE, true>"),
            (SIZED_OR_BYTES, ["put", "_signal_nbi"], signalling, "rma::put_signal::<CTX, SIZE, false>"),
            (SIZED, ["iput", ""], strided, "strided::put::<CTX, SIZE>"),
            (SIZED, ["iget", ""], strided, "strided::get::<CTX, SIZE>"),
        ] {
            self.typed_and_sized(sizes, "void", name, parameters, body);
        }
        self.family(RMA, "void shmem_#_p(T *dest, T value, int pe)", "rma::put_one::<CTX, T>");
        self.family(RMA, "T shmem_#_g(const T *source, int pe)", "rma::get_one::<CTX, T>");
    }

    /// An atomic operation that fetches, its non-blocking form, and its deprecated name if it has one. Programs use those names with
    /// more types than the specification ever gave them.
    fn fetching(&mut self, set: Set, name: &str, parameters: &str, body: &str, old: Option<&str>) {
        self.family(set, &format!("T shmem_#_atomic_{name}({parameters}, int pe)"), body);
        let declaration = format!("void shmem_#_atomic_{name}_nbi(T *fetch, {parameters}, int pe)");
        self.family(set, &declaration, &body.replacen("::<", "_nbi::<", 1));
        if let Some(name) = old {
            self.family(set, &format!("T shmem_#_{name}({parameters}, int pe)"), &body.replace("CTX", "()"));
        }
    }

    /// The same for one that does not fetch.
    fn updating(&mut self, set: Set, name: &str, parameters: &str, body: &str, has_old_name: bool) {
        self.family(set, &format!("void shmem_#_atomic_{name}({parameters}, int pe)"), body);
        if has_old_name {
            self.family(
                set,
                &format!("void shmem_#_{name}({parameters}, int pe)"),
                &body.replace("CTX", "()"),
            );
        }
    }

    fn atomics(&mut self) {
        let (one, two) = ("T *dest, T value", "T *dest, T cond, T value");
        self.fetching(EXTENDED_ATOMIC, "fetch", "const T *source", "atomic::fetch::<CTX, T>", Some("fetch"));
        self.fetching(EXTENDED_ATOMIC, "swap", one, "atomic::fetch_with::<CTX, T, SWAP>", Some("swap"));
        self.fetching(ATOMIC, "compare_swap", two, "atomic::compare_swap::<CTX, T>", Some("cswap"));
        self.fetching(ATOMIC, "fetch_inc", "T *dest", "atomic::fetch_inc::<CTX, T>", Some("finc"));
        self.fetching(ATOMIC, "fetch_add", one, "atomic::fetch_with::<CTX, T, ADD>", Some("fadd"));
        self.updating(EXTENDED_ATOMIC, "set", one, "atomic::set::<CTX, T>", true);
        self.updating(ATOMIC, "inc", "T *dest", "atomic::inc::<CTX, T>", true);
        self.updating(ATOMIC, "add", one, "atomic::update::<CTX, T, ADD>", true);
        for name in ["and", "or", "xor"] {
            let body = |function| format!("atomic::{function}::<CTX, T, {}>", name.to_uppercase());
            self.fetching(BITWISE_ATOMIC, &format!("fetch_{name}"), one, &body("fetch_with"), None);
            self.updating(BITWISE_ATOMIC, name, one, &body("update"), false);
        }
    }

    fn waits(&mut self) {
        self.family(AWAITED, "void shmem_#_wait(T *ivar, T cmp_value)", "wait::while_equal::<T>");
        self.family(AWAITED, "void shmem_#_wait_until(T *ivar, int cmp, T cmp_value)", "wait::until::<T>");
        self.family(AWAITED, "int shmem_#_test(T *ivar, int cmp, T cmp_value)", "wait::test::<T>");
        for (verb, waits) in [("wait_until", true), ("test", false)] {
            let of_all = if waits { "void" } else { "int" };
            for (returns, which, indices) in
                [(of_all, "all", ""), ("size_t", "any", ""), ("size_t", "some", "size_t *indices, ")]
            {
                for (suffix, values, rust) in
                    [("", "T cmp_value", "T"), ("_vector", "T *cmp_values", "*const T")]
                {
                    let parameters =
                        format!("T *ivars, size_t nelems, {indices}const int *status, int cmp, {values}");
                    let declaration = format!("{returns} shmem_#_{verb}_{which}{suffix}({parameters})");
                    self.family(AWAITED, &declaration, &format!("wait::{which}::<T, {rust}, {waits}>"));
                }
            }
        }
    }

    fn collectives(&mut self) {
        for (name, parameters) in [
            ("broadcast", "size_t nelems, int PE_root"),
            ("collect", "size_t nelems"),
            ("fcollect", "size_t nelems"),
            ("alltoall", "size_t nelems"),
            ("alltoalls", "STRIDES, size_t nelems"),
        ] {
            let on_team = format!("shmem_team_t team, BUFFERS, {parameters}");
            self.typed_and_sized(BYTES, "int", [name, ""], &on_team, &format!("collective::{name}::<SIZE>"));
            let declaration = format!("void shmem_{name}#(BUFFERS, {parameters}, ACTIVE_SET, long *pSync)");
            self.family(OLD_SIZED, &declaration, &format!("active_set::{name}::<SIZE>"));
        }
        for (names, set, old_set) in [
            ("and or xor", BITWISE_REDUCED, OLD_BITWISE_REDUCED),
            ("max min", RMA, OLD_COMPARED),
            ("sum prod", SUMMED, OLD_SUMMED),
        ] {
            for name in names.split(' ') {
                let body = |function| {
                    format!("reduction::{function}::<T, {{ reduction::{} }}>", name.to_uppercase())
                };
                let declaration =
                    format!("int shmem_#_{name}_reduce(shmem_team_t team, BUFFERS, size_t nreduce)");
                self.family(set, &declaration, &body("on_team"));
                let declaration = format!(
                    "void shmem_#_{name}_to_all(BUFFERS, int nreduce, ACTIVE_SET, T *pWrk, long *pSync)"
                );
                self.family(old_set, &declaration, &body("on_active_set"));
            }
        }
    }
}

pub fn functions() -> Vec<Function> {
    let mut table = Table::default();
    SINGLE.iter().for_each(|(declaration, body)| table.add(declaration, body, None));
    table.accesses();
    table.atomics();
    table.waits();
    table.collectives();
    table.0
}
