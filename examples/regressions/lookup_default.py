import click


@click.command()
@click.option("--name")
@click.pass_context
def main(ctx, name):
    default = ctx.lookup_default("name")
    assert default is None, f"lookup_default gave {default!r}"


main([])
