"""Create the app's own tables."""

import sqlalchemy as sa
from alembic import op

revision = "create_tables"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sites",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("tier", sa.String, nullable=False),
    )
    op.create_table(
        "members",
        sa.Column(
            "site_id", sa.Uuid, sa.ForeignKey("sites.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("email", sa.String, nullable=False),
        sa.Column("snapshot", sa.Uuid, nullable=False),
    )


def downgrade() -> None:
    op.drop_table("members")
    op.drop_table("sites")
