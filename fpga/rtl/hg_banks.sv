// Keeps the books of a double buffer. A bank is claimed, then filled, then freed; a note about it goes to its reader.
module hg_banks #(
    parameter int NOTE_BITS = 1
) (
    input logic clk,
    input logic reset,

    output logic can_claim,
    input logic claim,
    output logic fill_bank,
    input logic fill,
    input logic [NOTE_BITS-1:0] fill_note,

    output logic can_drain,
    output logic drain_bank,
    output logic [NOTE_BITS-1:0] drain_note,
    input logic free
);
    logic [1:0] claims, fills, frees;
    logic [NOTE_BITS-1:0] even_note, odd_note;

    always_ff @(posedge clk) begin
        if (claim) claims <= claims + 1'b1;
        if (fill) fills <= fills + 1'b1;
        if (free) frees <= frees + 1'b1;
        if (fill && fill_bank) odd_note <= fill_note;
        if (fill && !fill_bank) even_note <= fill_note;
        if (reset) {claims, fills, frees} <= '0;
    end

    assign can_claim = claims != (frees ^ 2'b10);
    assign can_drain = fills != frees;
    assign fill_bank = fills[0];
    assign drain_bank = frees[0];
    assign drain_note = drain_bank ? odd_note : even_note;
endmodule
