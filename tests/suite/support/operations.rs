//! The operations of the OpenAPI document, for the tests that walk them all.

use reqwest::Method;

use super::Server;

pub struct Operation {
    pub name: String,
    pub method: Method,
    /// The template, as in `/v1/conversations/{c}`.
    pub path: String,
    /// Whether it takes no bearer token at all.
    pub ignores_tokens: bool,
    pub has_body: bool,
    pub query_parameters: Vec<String>,
}

impl Server {
    pub async fn operations(&self) -> Vec<Operation> {
        let document = self.client("").get("/openapi.json").await.ok();
        let mut operations = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                let in_query = parameters.filter(|parameter| parameter["in"] == "query");
                operations.push(Operation {
                    name: operation["operationId"].as_str().unwrap().to_owned(),
                    method: method.to_uppercase().parse().unwrap(),
                    path: path.clone(),
                    ignores_tokens: operation["security"] == serde_json::json!([{}]),
                    has_body: operation["requestBody"].is_object(),
                    query_parameters: in_query
                        .map(|parameter| parameter["name"].as_str().unwrap().to_owned())
                        .collect(),
                });
            }
        }
        operations
    }
}
