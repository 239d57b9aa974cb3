//! The parser's generic dialect, but with JSON's operators binding tightly. It would read
//! `doc ->> 'a' = 'x'` as `doc ->> ('a' = 'x')`.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub(super) struct TightArrows;

/// The parser has no other way to extend a dialect. These are all that the generic one overrides.
macro_rules! as_generic {
    ($($method:ident)*; $($of_character:ident)*) => {
        $(fn $method(&self) -> bool {
            GenericDialect.$method()
        })*

        $(fn $of_character(&self, character: char) -> bool {
            GenericDialect.$of_character(character)
        })*
    };
}

impl Dialect for TightArrows {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    /// Or `doc#>>'{a}'` would begin with the name `doc#`.
    fn is_identifier_part(&self, character: char) -> bool {
        character != '#' && GenericDialect.is_identifier_part(character)
    }

    /// Only a cast binds more tightly.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        next_operator(parser).map(|_| Ok(self.prec_value(Precedence::DoubleColon) - 1))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        document: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let op = next_operator(parser)?;
        // A sign would take in the steps that follow, as in `doc -> -1 -> 'a'`.
        if parser.peek_nth_token_ref(1).token != Token::Minus {
            return None;
        }
        parser.advance_token();
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|index| {
            let index = Expr::UnaryOp { op: UnaryOperator::Minus, expr: index.into() };
            Expr::BinaryOp { left: document.clone().into(), op, right: index.into() }
        }))
    }

    as_generic! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax
        supports_array_join_syntax supports_array_typedef_with_brackets
        supports_asc_desc_in_column_definition supports_bitwise_shift_operators
        supports_comma_separated_set_assignments supports_comma_separated_trim supports_comment_on
        supports_comment_optimizer_hint supports_connect_by supports_constraint_keyword_without_name
        supports_create_index_with_clause supports_create_view_comment_syntax
        supports_cte_without_as supports_data_type_signed_suffix supports_detach
        supports_dictionary_syntax supports_empty_projections supports_explain_with_utility_options
        supports_extract_comma_syntax supports_filter_during_aggregation supports_from_first_select
        supports_group_by_expr supports_group_by_with_modifier supports_install supports_interpolate
        supports_interval_options supports_key_column_option
        supports_left_associative_joins_without_parens supports_limit_by supports_limit_comma
        supports_load_extension supports_match_against supports_match_recognize
        supports_multiline_comment_hints supports_named_fn_args_with_assignment_operator
        supports_nested_comments supports_optimize_table supports_parens_around_table_factor
        supports_parenthesized_set_variables supports_partition_by_after_order_by
        supports_pipe_operator supports_prewhere supports_projection_trailing_commas
        supports_quote_delimited_string supports_select_format
        supports_select_item_multi_column_alias supports_select_wildcard_except
        supports_select_wildcard_exclude supports_select_wildcard_ilike
        supports_select_wildcard_rename supports_select_wildcard_replace supports_set_names
        supports_settings supports_start_transaction_modifier supports_string_escape_constant
        supports_struct_literal supports_try_convert supports_unicode_string_literal
        supports_update_order_by supports_user_host_grantee supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
        supports_with_fill supports_xml_expressions;
        is_delimited_identifier_start is_identifier_start
    }
}

fn next_operator(parser: &Parser) -> Option<BinaryOperator> {
    match parser.peek_token_ref().token {
        Token::Arrow => Some(BinaryOperator::Arrow),
        Token::LongArrow => Some(BinaryOperator::LongArrow),
        Token::HashArrow => Some(BinaryOperator::HashArrow),
        Token::HashLongArrow => Some(BinaryOperator::HashLongArrow),
        _ => None,
    }
}
