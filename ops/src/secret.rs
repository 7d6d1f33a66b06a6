//! The op behind `ctx.runtime.secret`.

use std::cell::RefCell;
use std::rc::Rc;

use deno_core::{OpState, op2};

use crate::grants::{Denial, DenialCause, Grant};
use crate::{OpError, Sandbox, run_async_op};

/// The maximum number of characters of an undeclared id that a denial includes.
const MAX_ID_LENGTH: usize = 128;

#[op2]
#[string]
pub async fn op_secret(state: Rc<RefCell<OpState>>, #[string] id: String) -> Result<String, OpError> {
    run_async_op(async move {
        let sandbox = Sandbox::from_op_state(&state.borrow());
        if !sandbox.policy().grants.secrets.contains(&id) {
            let id = format!("{id:.MAX_ID_LENGTH$}");
            let denial_cause = DenialCause::Missing(Grant::Secret(id.clone()));
            let denial = Denial::new(&sandbox.policy().plugin, "read the secret", id, denial_cause);
            return Err(sandbox.report_denial(denial).into());
        }
        let _permit = sandbox.reserve_descriptor()?;
        let value = sandbox.embedder().get_secret(&id).await;
        value.map_err(|message| OpError::new("ERR_SECRET_UNAVAILABLE", message))
    })
    .await
}
