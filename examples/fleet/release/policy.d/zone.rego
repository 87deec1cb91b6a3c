# Each service is tagged with its datacenter.
package registrar.zone

add_tags contains $"dc-{input.node.datacenter}"
